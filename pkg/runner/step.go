package runner

import (
	"context"
	"os"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/control"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/run/controller"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// Step describes a further command in a live run. Only Args is required. A field that a
// Spec has too means what it does there.
//
// A step has a process group, a subreaper and a cgroup of its own, and its own verdict.
// Its timeout, its ceilings and its leftovers never touch another step or the run's main
// command. Its user and its sandbox are the run's.
type Step struct {
	Args []string
	// Env, a list of NAME=VALUE, goes on top of the run's environment, or with OnlyEnv in
	// its place. The run adds CGRUN_ID and CGRUN_STEP.
	Env     []string
	OnlyEnv bool
	// Dir is the run's if empty, and starts from the run's if relative.
	Dir string
	Streams
	// Files are at most 61 further descriptors.
	Files map[int]*os.File
	Output

	Timeout, IdleTimeout, CPUTime, OuterTimeout time.Duration
	ExitGrace, Grace, KillWait                  time.Duration
	StopSignal                                  syscall.Signal
	WaitAll, FailOnLeak                         bool

	// Limits are the step's own, within the run's.
	Limits scope.Limits
	// KeepLeftovers ends the wait as soon as the command's first process exits, with a
	// result that has no Cleanup. What the command started lives on, free of the Timeout,
	// until it ends or the run does. What it then writes to a pipe goes to the step's log.
	KeepLeftovers bool
	// Detach sends the output to the step's log, and keeps the step alive even if this
	// process exits or its context ends. Stdin must be nil or a file, and Stdout, Stderr
	// and Output must be zero.
	Detach bool

	Labels     map[string]string
	ReportFile string
	FieldNames map[string]string
}

// Control acts on a live run, from the process that started it or from any other of the
// same user's. Its methods are safe for concurrent use. Once the run is ending, they fail
// with a *report.Error whose code is report.CodeEnded.
type Control struct {
	client *control.Client
	// within is the step that new ones go below, or 0.
	within int
}

// Connect returns the Control of the live run with that id. An empty id means the run that
// the caller is part of. Steps that a step starts go below it, and end with it.
func Connect(id string) (*Control, error) {
	client, within, err := control.Connect(id)
	if err != nil {
		return nil, err
	}
	return &Control{client, within}, nil
}

// Exec runs a step and waits for it. The Result is never nil, and the error is its Err.
// Cancelling ctx stops the step, and so does the death of this process.
func (c *Control) Exec(ctx context.Context, step Step) (*Result, error) {
	p, _ := c.StartStep(ctx, step)
	result := p.Wait()
	return result, result.Err()
}

// StartStep returns once the step's command runs. The Process and the error are as from [Start].
func (c *Control) StartStep(ctx context.Context, step Step) (*Process, error) {
	run, started := controller.StartStep(ctx, c.client, step.forController(c.within))
	return newProcess(run, &Control{c.client, run.Number()}, started)
}

// Update describes changes to a live run. What it does not set stays as it is.
type Update struct {
	// Limits may set or lift the ceilings on memory, swap, processors and processes.
	Limits scope.Limits
	// Timeout counts from the start of the run, and zero is none. It must stay below the
	// run's OuterTimeout, if that is set.
	Timeout *time.Duration
	// DenyHosts withdraws rules of the sandbox's AllowHosts, and cuts their connections.
	// AllowHosts then adds rules. The run must have begun with an allowed host or a
	// forwarded port.
	AllowHosts, DenyHosts []string
	FieldNames            map[string]string
}

// Update changes the run's limits and allowed hosts. It is about the run, even on the
// Control of a step.
func (c *Control) Update(ctx context.Context, update Update) (report.Update, error) {
	reply, err := c.client.Call(ctx, control.Request{Update: &control.Update{
		Limits: update.Limits, Timeout: update.Timeout, AllowHosts: update.AllowHosts, DenyHosts: update.DenyHosts,
	}})
	if reply.Updated == nil {
		return report.Update{}, fault.Names(update.FieldNames).RenameError(err)
	}
	return *reply.Updated, nil
}

// Events calls visit with each of the run's latest 1,024 events. With follow, it goes on
// with each new one until the run ends. It stops early if visit returns false or ctx ends.
func (c *Control) Events(ctx context.Context, follow bool, visit func(report.Event) bool) error {
	return c.client.Events(ctx, follow, visit)
}

func (s *Step) forController(within int) *controller.StepSpec {
	spec := Spec{
		Command: Command{Args: s.Args, Env: s.Env, Dir: s.Dir, Streams: s.Streams, Files: s.Files}, Output: s.Output,
		Timeout: s.Timeout, IdleTimeout: s.IdleTimeout, CPUTime: s.CPUTime, OuterTimeout: s.OuterTimeout,
		ExitGrace: s.ExitGrace, Grace: s.Grace, KillWait: s.KillWait, StopSignal: s.StopSignal, WaitAll: s.WaitAll, FailOnLeak: s.FailOnLeak,
		Scope: scope.Options{Limits: s.Limits}, Labels: s.Labels, ReportFile: s.ReportFile, FieldNames: s.FieldNames,
	}
	return &controller.StepSpec{Spec: spec.forController(), OnlyEnv: s.OnlyEnv, KeepLeftovers: s.KeepLeftovers, Detach: s.Detach, Within: within}
}
