package runner_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

func TestAnErrorHasItsCodeAndFieldInGoAndInTheReport(t *testing.T) {
	for _, c := range []struct {
		spoil func(*runner.Spec)
		code  report.Code
		field string
	}{
		{func(s *runner.Spec) { s.Args = nil }, report.CodeInvalid, "Args"},
		{func(s *runner.Spec) { s.IdleTimeout = -time.Second }, report.CodeInvalid, "IdleTimeout"},
		{func(s *runner.Spec) { s.Nice = new(20) }, report.CodeInvalid, "Nice"},
		{func(s *runner.Spec) { s.Capture = -1 }, report.CodeInvalid, "Capture"},
		{func(s *runner.Spec) { s.ReportFile = "/no/such/report" }, report.CodeInvalid, "ReportFile"},
		{func(s *runner.Spec) { s.Dir = "/no/such" }, report.CodeInvalid, "Dir"},
		{func(s *runner.Spec) { s.Args = []string{"/no/such"} }, report.CodeExecFailed, "Args"},
		{func(s *runner.Spec) { s.Sidecars = []runner.Command{{Args: []string{"/no/such"}}} }, report.CodeExecFailed, "Sidecars"},
	} {
		spec := shell(t, "true")
		c.spoil(&spec)
		result, err := runner.Run(bounded(t), spec)
		inGo, _ := errors.AsType[*report.Error](err)
		for _, got := range []*report.Error{inGo, result.Error} {
			if got == nil || got.Code != c.code || got.Field != c.field {
				t.Errorf("want %s of %s, got %#v", c.code, c.field, got)
			}
		}
	}
}

func TestMessagesUseTheCallersNamesForFields(t *testing.T) {
	spec := runner.Spec{FieldNames: map[string]string{"Sandbox.ReadOnly": "the read-only list:"}}
	result := runner.Refuse(spec, &report.Error{Cause: "hidden", Remedy: "add Spec.Sandbox.ReadOnly=/opt"})
	const want = "add the read-only list: /opt"
	if result.Error.Remedy != want || !strings.HasSuffix(result.Err().Error(), want) {
		t.Errorf("got %q and %v", result.Error.Remedy, result.Err())
	}
}
