// Package doctor tries each of the host's features with a real run.
package doctor

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
	"github.com/cgrun/cgrun/pkg/scope"
)

// trialTimeout bounds each run.
const trialTimeout = 30 * time.Second

// Status is the result of one check.
type Status string

// The statuses.
const (
	OK      Status = "ok"
	Missing Status = "missing"
	// Skipped means that the check does not apply, or rests on a missing one.
	Skipped Status = "skipped"
)

// Check is what became of one feature.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// Diagnosis is every check.
type Diagnosis struct {
	// OK means that a plain run is not refused.
	OK     bool    `json:"ok"`
	Checks []Check `json:"checks"`
}

// exam holds what the checks share.
type exam struct {
	// placement is where the user's configuration puts runs.
	placement scope.Options
	// fieldNames turns the fields that refusals mention into flags.
	fieldNames map[string]string
	// scoped says that a run can have a scope.
	scoped bool
}

// Examine tries the features one at a time, and then a run as configured. fault
// is what was wrong with the configuration, if anything.
func Examine(ctx context.Context, configured runner.Spec, fault error) Diagnosis {
	o := configured.Scope
	e := &exam{placement: scope.Options{Backend: o.Backend, Manager: o.Manager, Parent: o.Parent, Slice: o.Slice, SliceInherit: o.SliceInherit}}
	e.fieldNames = configured.FieldNames
	var d Diagnosis
	add := func(name string, c Check) {
		c.Name = name
		d.Checks = append(d.Checks, c)
	}
	add("cgroup v2", hierarchy())
	add("manager", e.manager(ctx))
	add("scope", e.scope(ctx))
	add("cgroup.kill", e.kill(ctx))
	add("group pidfds", e.groups(ctx))
	for _, controller := range []string{"cpu", "cpuset", "io", "memory", "pids"} {
		add(controller+" controller", e.controller(ctx, controller))
	}
	add("lingering", e.lingering())
	add("sandbox", e.sandbox(ctx))

	plain := missing(fault)
	if fault == nil {
		plain = plainRun(ctx, configured)
	}
	add("plain run", plain)
	d.OK = plain.Status == OK
	return d
}

func ok(detail string) Check      { return Check{Status: OK, Detail: detail} }
func skipped(detail string) Check { return Check{Status: Skipped, Detail: detail} }

func missing(err error) Check {
	c := Check{Status: Missing}
	if refusal, is := errors.AsType[*report.Error](err); is {
		c.Detail, c.Remedy = refusal.Cause, refusal.Remedy
	} else if err != nil {
		c.Detail = err.Error()
	}
	return c
}

// trial is a run of true that waives the groups layer, so that a check does not
// fail for want of another's feature.
func (e *exam) trial() runner.Spec {
	return runner.Spec{
		Command: runner.Command{Args: []string{"true"}, Dir: "/", Env: []string{"PATH=/usr/bin:/bin:/run/current-system/sw/bin"}},
		Scope:   e.placement, AllowMissing: runner.Layers{Groups: true}, Timeout: trialTimeout, Subreaper: true,
		FieldNames: e.fieldNames,
	}
}

// try fails if the run is refused or not clean. That the host has no true to
// execute says nothing against it.
func try(ctx context.Context, spec runner.Spec) (*report.Report, error) {
	result, err := runner.Run(ctx, spec)
	switch {
	case result.Outcome == report.Refused && result.Error != nil:
		return nil, result.Error
	case result.Cleanup == nil || result.Cleanup.Verdict != report.Clean:
		return nil, err
	}
	return &result.Report, nil
}

func plainRun(ctx context.Context, spec runner.Spec) Check {
	// It leaves no trace, and starts none of the user's own commands.
	spec.Args, spec.Sidecars, spec.History, spec.ReportFile = []string{"true"}, nil, nil, ""
	spec.Streams, spec.Output = runner.Streams{Stdout: io.Discard, Stderr: io.Discard}, runner.Output{}
	spec.Subreaper = true
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	if _, err := try(ctx, spec); err != nil {
		return missing(err)
	}
	return ok("a run with your configuration ends clean")
}
