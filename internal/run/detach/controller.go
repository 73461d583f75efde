package detach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/cgrun/cgrun/internal/state/runlog"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

// Job is a run to control in the background.
type Job struct {
	// Spec's output goes to the run's log, whatever it says.
	Spec runner.Spec
	// Start is runner.Start, with whatever the caller does about signals.
	Start func(runner.Spec) (*runner.Process, error)
	// Inherited are the caller's further descriptors. They are closed once the
	// command has its own copies.
	Inherited map[int]*os.File
	// Announcement returns what the launcher is to print for a run's id.
	Announcement func(id string) []byte
	// Warn is called only while stderr is still the caller's.
	Warn func(error)
}

// Control is the life of a detached controller, and returns when the run is over.
// If the command never started, the standard streams are the caller's again, so
// that the result can be printed. Cancelling ctx gives up the move to a scope.
func Control(ctx context.Context, job Job) (result *runner.Result, started bool) {
	// Executing /proc/self/exe named the process "exe". The name is only for ps.
	_ = os.WriteFile("/proc/self/comm", []byte("cgrun"), 0)

	spec := job.Spec
	// The record is how "cgrun wait" learns the status, so it is always kept.
	spec.ID, spec.Detached, spec.History = runner.NewID(), true, report.DefaultHistory()
	spec.Scope.ID = spec.ID
	leaveScope, err := enterOwnScope(ctx, &spec.Scope)
	if err != nil {
		return runner.Refuse(spec, err), false
	}
	log, err := sendOutputToLog(&spec)
	if err != nil {
		job.Warn(fmt.Errorf("the output will be lost, since no log can be kept: %w", err))
	}
	result, started = job.run(spec)
	// Whoever follows the log takes its closing to mean that nothing is left.
	leaveScope()
	if log != nil && started {
		_ = log.Close()
	} else if log != nil {
		log.Remove()
	}
	return result, started
}

func (job Job) run(spec runner.Spec) (result *runner.Result, started bool) {
	caller, err := setStreamsAside()
	if err != nil {
		return runner.Refuse(spec, err), false
	}
	inheritsStdin := spec.Stdin == io.Reader(os.Stdin)
	if inheritsStdin {
		spec.Stdin = caller.stdin
	}
	p, err := job.Start(spec)
	if err != nil {
		// If this fails, the status is all that the caller gets.
		_ = caller.restore()
		return p.Wait(), false
	}
	for _, f := range job.Inherited {
		_ = f.Close()
	}
	if !inheritsStdin {
		_ = caller.stdin.Close()
	}
	if caller.announce(job.Announcement(spec.ID)) != nil {
		p.Stop()
	}
	return p.Wait(), true
}

// sendOutputToLog sends every command's output to a new log. If that cannot be
// made, the output is discarded, and the run goes ahead.
func sendOutputToLog(spec *runner.Spec) (log *runlog.Writer, err error) {
	err = errors.New("you have no home directory")
	if spec.History != nil {
		log, err = runlog.Create(*spec.History, spec.ID, cmp.Or(spec.Capture, runlog.DefaultBytes))
	}
	output := io.Discard
	if err == nil {
		output = log
	}
	if !spec.StopOnOverflow {
		spec.Capture = 0
	}
	spec.Stdout, spec.Stderr = output, output
	for i := range spec.Sidecars {
		spec.Sidecars[i].Stdout, spec.Sidecars[i].Stderr = output, output
	}
	return log, err
}
