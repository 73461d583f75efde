// Package controller is the caller's side of a run. It starts the supervisor, carries
// the streams, keeps the outer deadline, adds its own evidence to the supervisor's, and
// has the report stored. If the supervisor is lost, it ends the run itself.
//
// Package runner is its public front. [Start] returns a [Run], which any goroutine may
// use, while one goroutine follows the life in control.go. The state of that life is
// divided among these types:
//
//	recorder        the report, where it goes, and the standby
//	ownedTree       the scope and the process groups
//	supervisorConn  the supervisor's process and socket
//	orphanReaper    the controller as a subreaper, if it is one
//	sandboxSide     what of the sandbox stays outside it
//	snapshotSide    the snapshots of the working directory
//	serviceSide     what passes between the command and a service manager
//	stepSide        the steps and named sidecars, the control socket and the events
//	job             suspending and resuming
//
// [StartStep] is the same for a step, whose client may be in another process than its run.
//
// The streams are package stdio's, and the deadline is package budget's.
package controller

import (
	"context"
	"syscall"

	"github.com/cgrun/cgrun/internal/channel"
	"github.com/cgrun/cgrun/internal/control"
	"github.com/cgrun/cgrun/internal/linux/threads"
	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/internal/run/record"
	"github.com/cgrun/cgrun/pkg/report"
)

// Result is a finished run's report, with the Go errors behind it.
type Result struct {
	report.Report
	// Cause is the error that the report's Error explains, if it arose in this process.
	Cause error
	// StopCause is the context's, if its end stopped the run.
	StopCause error
	// Truncated means that captured output was dropped, even if the report withholds it.
	Truncated bool
}

// Run is a run in progress. Its methods are safe for concurrent use, and do no harm
// once the run is over.
type Run struct {
	*job
	id      string
	steps   *stepSide
	stop    *budget.Stop
	tree    *ownedTree
	service *serviceSide
	result  *Result
	done    chan struct{}
}

// Start returns once the command runs, or else the run is over, and reports which.
// It takes over spec. Cancelling ctx, then or later, stops the run.
func Start(ctx context.Context, spec *Spec) (run *Run, started bool) {
	c := newController(spec)
	c.recorder.destination.Printing = record.PrintingIn(ctx)
	run = &Run{id: spec.ID, steps: c.steps, job: c.job, stop: c.stop, tree: c.tree, service: c.service, result: c.recorder.result, done: make(chan struct{})}
	running := make(chan struct{})
	go func() {
		defer close(run.done)
		threads.GrowStack()
		c.control(ctx, running)
	}()
	select {
	case <-running:
	case <-run.done:
	}
	return run, channel.IsClosed(running)
}

// Refuse stores and returns the report of a run that will not be started.
func Refuse(spec *Spec, cause error) *Result {
	c := newController(spec)
	c.recorder.warn(c.recorder.open(spec))
	c.refuse(cause)
	c.finish()
	return c.recorder.result
}

// ID is the run's id.
func (r *Run) ID() string { return r.id }

// Client reaches the run's control server from within this process.
func (r *Run) Client() *control.Client { return r.steps.client() }

// Wait returns when the run is over and its report is stored.
func (r *Run) Wait() *Result {
	<-r.done
	return r.result
}

// Stop begins the teardown, with the outcome stopped. It does not wait.
func (r *Run) Stop() { r.stop.Request(report.Stopped) }

// Signal sends sig to the main command's process group. If its leader has ended, the
// other members still get it, and the error is os.ErrProcessDone.
func (r *Run) Signal(sig syscall.Signal) error {
	if r.service.active {
		return r.service.signal(r.tree, sig)
	}
	return r.tree.signalGroup(sig)
}

// SignalLeader sends sig to the main command's first process alone.
func (r *Run) SignalLeader(sig syscall.Signal) error {
	if r.service.active {
		return r.service.signal(r.tree, sig)
	}
	return r.tree.signalLeader(sig)
}
