package scope

import (
	"errors"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/report"
)

func TestRefusalsHaveACodeAndAField(t *testing.T) {
	place := func(o Options) error { _, err := Place(o); return err }
	property := func(assignment string) error { _, err := new(Options).SetProperty(assignment); return err }
	noCgroup := unavailable("there is none", "make one")
	for _, c := range []struct {
		err   error
		code  report.Code
		field fault.Field
	}{
		{place(Options{Unit: "a.service"}), report.CodeInvalid, fault.Unit},
		{place(Options{Slice: "a.service"}), report.CodeInvalid, fault.Slice},
		{place(Options{Backend: Direct, Slice: "ci"}), report.CodeInvalid, fault.Slice},
		{place(Options{Backend: "docker"}), report.CodeInvalid, fault.Backend},
		{place(Options{Manager: "root"}), report.CodeInvalid, fault.Manager},
		{place(Options{Backend: Systemd, Parent: "/x"}), report.CodeInvalid, fault.CgroupParent},
		{place(Options{Limits: Limits{OOM: "panic"}}), report.CodeInvalid, fault.OOM},
		{place(Options{Properties: []string{"After=x"}}), report.CodeInvalid, fault.Properties},
		{new(Limits).Set("memory", "lots"), report.CodeInvalid, fault.Memory},
		{new(Limits).ReadResources(strings.NewReader("{")), report.CodeInvalid, fault.Resources},
		{new(Limits).ReadResources(strings.NewReader(`{"memory":{"swappiness":1}}`)), report.CodeCannotEnforce, fault.Resources},
		{property("KillMode=none"), report.CodeInvalid, fault.Properties},
		{property("CPUQuota=2"), report.CodeInvalid, fault.Properties},
		{nameInUse("a.scope"), report.CodeInUse, fault.Unit},
		{forbidWaiver(noCgroup, requirement{}), report.CodeLayerMissing, fault.AllowMissing},
		{forbidWaiver(noCgroup, setting{File: pidsMax}.requirement()), report.CodeCannotEnforce, fault.Pids},
	} {
		got, ok := errors.AsType[*report.Error](c.err)
		if !ok || got.Code != c.code || got.Field != string(c.field) {
			t.Errorf("%v is %#v, want code %s and field %s", c.err, got, c.code, c.field)
		}
	}
}
