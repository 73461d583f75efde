package fault_test

import (
	"errors"
	"fmt"
	"io/fs"
	"testing"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/report"
)

func TestExplainKeepsTheInnermostCodeFieldAndRemedy(t *testing.T) {
	refusal := fault.New(report.CodeInUse, fault.Unit, "it is taken", "choose another")
	for _, c := range []struct {
		err  error
		want report.Error
	}{
		{errors.New("plain"), report.Error{Cause: "plain", Code: report.CodeFailed}},
		{fmt.Errorf("start: %w", refusal), report.Error{Cause: "start: it is taken", Remedy: "choose another", Code: report.CodeInUse, Field: "Scope.Unit"}},
		{fault.Tag(report.CodeInvalid, fault.Dir, refusal), *refusal},
		{fault.Invalid(fault.Nice, "%d is too nice", 20), report.Error{Cause: "20 is too nice", Code: report.CodeInvalid, Field: "Nice"}},
	} {
		if got := *fault.Explain(c.err); got != c.want {
			t.Errorf("%v is explained as %#v", c.err, got)
		}
	}
	if err := fault.Tag(report.CodeInvalid, fault.Dir, fs.ErrNotExist); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%v hides what it tags", err)
	}
}

func TestRenameSpellsFieldsAsTheCallerDoes(t *testing.T) {
	names := fault.Names{
		"Sandbox": "--sandbox", "Sandbox.ReadOnly": "--ro", "Sandbox.Cache": "--cache",
		"Scope.Manager": "--user or --system", "Scope.Manager=user": "--user",
	}
	for text, want := range map[string]string{
		"add " + fault.ReadOnly.Is("/a=b"):    "add --ro /a=b",
		"use " + fault.Sandbox.String() + ".": "use --sandbox.",
		fault.Cache.Is("false"):               "--cache=false",
		fault.ReadOnly.Is("truest"):           "--ro truest",
		fault.Cache.Is("true"):                "--cache",
		"drop " + fault.Manager.Is("user"):    "drop --user",
		fault.Nice.Is("3"):                    "Spec.Nice=3",
	} {
		if got := names.Rename(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
	err := names.RenameError(fmt.Errorf("%w: %w", fs.ErrNotExist, fault.New(report.CodeInvalid, fault.Command, "hidden", "add "+fault.ReadOnly.Is("/a"))))
	if got := fault.Explain(err); got.Remedy != "add --ro /a" || got.Field != "Args" || !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a renamed error is %#v", got)
	}
}
