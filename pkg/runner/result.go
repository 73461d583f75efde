package runner

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/run/controller"
	"github.com/cgrun/cgrun/internal/text"
	"github.com/cgrun/cgrun/pkg/report"
)

// What Result.Err may wrap, besides an *ExitError, a *report.Error and the
// cause of a cancelled context.
var (
	ErrNotClean      = errors.New("the cleanup is not clean")
	ErrRefused       = errors.New("the run was refused")
	ErrExecFailed    = errors.New("the command could not be executed")
	ErrTimeout       = errors.New("the run reached a time limit")
	ErrOutputLimit   = errors.New("the output is over its limit")
	ErrOOM           = errors.New("the run was out of memory")
	ErrLeaked        = errors.New("the command left processes")
	ErrSidecarFailed = errors.New("a sidecar failed")
	ErrStopped       = controller.ErrStopped
)

// ExitError means that the command ended by itself, with a status other than 0.
type ExitError struct{ report.Status }

func (e *ExitError) Error() string {
	if e.ExitCode != nil {
		return fmt.Sprintf("exit status %d", *e.ExitCode)
	}
	return "killed by " + e.Signal
}

// Result is the report of a run, with the answers that callers want from it.
type Result struct {
	report.Report
	// cause is the error behind Error, and stopCause the context's.
	cause, stopCause error
	// truncated is set even if the output is withheld.
	truncated bool
}

func newResult(r *controller.Result) *Result {
	return &Result{Report: r.Report, cause: r.Cause, stopCause: r.StopCause, truncated: r.Truncated}
}

// OK reports whether the command exited with 0, none of its captured output was
// dropped, and the cleanup is clean. Leftovers that were killed are no fault,
// except with FailOnLeak.
func (r *Result) OK() bool { return r.Err() == nil }

// Err is nil if the result is OK, and otherwise wraps every reason why not.
func (r *Result) Err() error {
	var reasons []error
	if r.Outcome != report.Refused && !r.KeptLeftovers && (r.Cleanup == nil || r.Cleanup.Verdict != report.Clean) {
		reasons = append(reasons, fmt.Errorf("%w (%s)", ErrNotClean, r.Leftovers()))
	}
	// A stop is how a run without a command is meant to end.
	if closed := len(r.Command) == 0 && r.Outcome == report.Stopped; !closed {
		reasons = append(reasons, r.outcomeError())
	}
	if r.FailedOnLeak() {
		reasons = append(reasons, fmt.Errorf("%w: %s", ErrLeaked, listProcesses(r.Cleanup.Killed, r.Cleanup.KilledTotal)))
	}
	reasons = append(reasons, r.stopCause)
	if r.Outcome != report.OutputLimit && r.truncated {
		reasons = append(reasons, ErrOutputLimit)
	}
	if r.cause != nil {
		// The tag lets errors.As find a *report.Error, whatever the cause is.
		reasons = append(reasons, fault.Tag(report.CodeFailed, fault.None, r.cause))
	} else if r.Error != nil {
		reasons = append(reasons, r.Error)
	}
	var err error
	for _, reason := range reasons {
		if err == nil {
			err = reason
		} else if reason != nil {
			err = fmt.Errorf("%w: %w", err, reason)
		}
	}
	return err
}

func (r *Result) outcomeError() error {
	switch r.Outcome {
	case report.Exited, report.Signaled:
		if r.ExitCode != nil && *r.ExitCode == 0 {
			return nil
		}
		return &ExitError{r.Status}
	case report.Timeout, report.IdleTimeout, report.CPULimit, report.SupervisorTimeout:
		return fmt.Errorf("%w (%s)", ErrTimeout, r.Outcome)
	case report.OutputLimit:
		return ErrOutputLimit
	case report.OOM:
		return ErrOOM
	case report.Stopped, report.SupervisorLost:
		return ErrStopped
	case report.SidecarFailed:
		return ErrSidecarFailed
	case report.ExecFailed:
		return ErrExecFailed
	default:
		return ErrRefused
	}
}

// Leftovers is one printable sentence on what the run left, for a log.
func (r *Result) Leftovers() string {
	c := r.Cleanup
	if r.KeptLeftovers {
		return "the leftovers were kept"
	}
	if c == nil {
		return "nothing ran"
	}
	var clauses []string
	if c.KilledTotal > 0 {
		clauses = append(clauses, "killed "+listProcesses(c.Killed, c.KilledTotal))
	}
	switch {
	case c.Verdict == report.Clean:
		clauses = append(clauses, "nothing is left")
	case c.SurvivorsTotal > 0:
		clauses = append(clauses, "could not kill "+listProcesses(c.Survivors, c.SurvivorsTotal))
	case c.Verdict == report.Forced:
		clauses = append(clauses, "emptied the run by force, without the supervisor's evidence")
	case c.UncleanSteps > 0:
		clauses = append(clauses, "a step was not clean")
	case c.CaptureAbandoned:
		clauses = append(clauses, "something outside the run still holds its output open")
	default:
		clauses = append(clauses, "cannot show that nothing is left")
	}
	return strings.Join(clauses, "; ")
}

func listProcesses(processes []report.Process, total int) string {
	const most = 3
	var names []string
	for _, process := range processes[:min(len(processes), most)] {
		names = append(names, fmt.Sprintf("%s (pid %d)", text.Line(fmt.Sprintf("%.60s", process.Command)), process.PID))
	}
	if total > len(names) {
		names = append(names, fmt.Sprintf("%d more", total-len(names)))
	}
	noun := "processes"
	if total == 1 {
		noun = "process"
	}
	return fmt.Sprintf("%d leftover %s: %s", total, noun, strings.Join(names, ", "))
}
