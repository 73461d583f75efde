// Package doctor tries each of the host's features with a real run, and says which
// commands would mend what is missing. It runs none of those. The one change that it
// can make is [Fix], which waives a layer that the kernel is too old for.
package doctor

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/cgrun/cgrun/internal/fault"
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
	// Skipped means that the check does not apply, or needs a feature that is missing.
	Skipped Status = "skipped"
)

// Check is the result of trying one feature.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
	// Commands carry out the remedy, when a shell runs them in order.
	Commands []string `json:"commands,omitempty"`
}

// Diagnosis is every check.
type Diagnosis struct {
	// OK means that a plain run is not refused.
	OK     bool    `json:"ok"`
	Checks []Check `json:"checks"`
	// Fix is for the caller to set, if it called Fix first.
	Fix *Repair `json:"fix,omitempty"`
}

// exam holds what the checks share.
type exam struct {
	// placement is where the user's configuration puts runs.
	placement scope.Options
	// fieldNames turns the fields that refusals mention into flags.
	fieldNames map[string]string
	// scoped says that a run can have a scope.
	scoped bool
	// sandboxed says that a run can have a sandbox.
	sandboxed bool
	// groupsWaived says that the configuration waives the groups layer.
	groupsWaived bool
}

// Examine tries the features one at a time, and then a run as configured.
// configErr is what was wrong with the configuration, if anything.
func Examine(ctx context.Context, configured runner.Spec, configErr error) Diagnosis {
	o := configured.Scope
	e := &exam{placement: scope.Options{Backend: o.Backend, Manager: o.Manager, Parent: o.Parent, Slice: o.Slice, SliceInherit: o.SliceInherit}}
	e.fieldNames, e.groupsWaived = configured.FieldNames, configured.AllowMissing.Groups
	var d Diagnosis
	add := func(name string, c Check) {
		c.Name, c.Remedy = name, fault.Names(e.fieldNames).Rename(c.Remedy)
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
	add("gateway", e.gateway(ctx))

	plain := missing(configErr)
	if configErr == nil {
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

// withCommands returns the check with the commands that carry out its remedy.
func (c Check) withCommands(commands ...string) Check {
	c.Commands = commands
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

// try fails if the run is refused or not clean. It is no failure that the host has
// no program called true.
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
	spec.NamedSidecars = nil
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
