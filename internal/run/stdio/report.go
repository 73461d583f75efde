package stdio

import (
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/report"
)

// Losses are what a Go caller learns of the streams beyond what the report says.
type Losses struct {
	// Truncated means that a captured stream was over its bound, even if the report
	// withholds that stream.
	Truncated bool
	// Err is the error behind the report's, if a stream failed.
	Err error
}

// Report adds the finished streams to r, whose verdict must be known. If input or
// output was lost, it changes r's outcome or error so that the run cannot pass for a success.
func (s *Set) Report(r *report.Report) Losses {
	account := account{Report: r}
	if r.LastActivityAt = s.idle.LastActivity(); r.LastActivityAt.IsZero() && s.deadline.IdleTimeout > 0 {
		r.LastActivityAt = s.startedAt
	}
	for _, in := range s.inputs {
		// A terminal does not say how much of what was typed has been read.
		if typed := in.command == 0 && s.terminal != nil && s.terminal.carriesStdin; !typed {
			account.streamsOf(in.command).StdinUnread = &in.unread
		}
		if in.err != nil {
			account.fail(fmt.Errorf("the command's input was cut short: %w", in.err))
		}
	}
	for _, err := range s.hooks.close() {
		account.warn(err)
	}
	if err := s.log.failure.Load(); err != nil {
		account.fail(*err)
	}
	for _, out := range s.outputs {
		s.noteLostOutput(out, &account)
	}

	succeeded := r.Outcome == report.Exited && account.exitedWithZero() && r.Error == nil
	if s.options.Strict && (!succeeded || r.Cleanup.Verdict != report.Clean) {
		return account.losses
	}
	for _, out := range s.outputs {
		if keep, streams := out.sink.Keep, account.streamsOf(out.command); keep != nil && out.stderr {
			streams.Stderr = new(keep.Output())
		} else if keep != nil {
			streams.Stdout = new(keep.Output())
		}
	}
	return account.losses
}

// noteLostOutput gives a command that exited before cgrun could stop it the outcome
// that a slower command would have had.
func (s *Set) noteLostOutput(out *output, a *account) {
	overflowed := out.sink.Keep != nil && out.sink.Keep.Overflowed()
	a.losses.Truncated = a.losses.Truncated || overflowed
	switch {
	case !endedByItself(a.Outcome):
	case overflowed && (s.options.StopOnOverflow || s.options.Strict && a.exitedWithZero()):
		a.Outcome = report.OutputLimit
	case out.ending.Undelivered && out.sink.To != nil && a.Outcome == report.Exited && !out.ending.Abandoned:
		a.Outcome = s.gaveUpAs
	}
	if out.ending.Undelivered {
		note := a.warn
		if (a.Outcome == report.Exited || a.Outcome == report.Stopped && a.exitedWithZero()) && !out.ending.Abandoned {
			note = a.fail // Neither the exit status nor the verdict would say that something is amiss.
		}
		note(fmt.Errorf("the end of %s was not delivered: its reader did not take it in time", out))
	}
	// It is no failure that a reader has left: the command gets its SIGPIPE.
	if err := out.ending.Err; err != nil && !errors.Is(err, syscall.EPIPE) && !errors.Is(err, io.ErrClosedPipe) {
		a.fail(fmt.Errorf("cannot pass on %s: %w", out, err))
	}
}

// account is a report while the streams are added to it.
type account struct {
	*report.Report
	losses Losses
}

func (a *account) streamsOf(command int) *report.Streams {
	if command == 0 {
		return &a.Streams
	}
	return &a.Sidecars[command-1].Streams
}

func (a *account) exitedWithZero() bool { return a.ExitCode != nil && *a.ExitCode == 0 }

func (a *account) warn(err error) { a.Warnings = append(a.Warnings, err.Error()) }

// fail records a failure that the command could not see for itself. A report has
// one error, so any further ones are warnings.
func (a *account) fail(err error) {
	if a.Error != nil {
		a.warn(err)
		return
	}
	a.losses.Err = fault.Tag(report.CodeStreamFailed, fault.None, err)
	a.Error = fault.Explain(a.losses.Err)
}

func (out *output) String() string {
	name := "stdout"
	if out.stderr {
		name = "stderr"
	}
	if out.command > 0 {
		return fmt.Sprintf("sidecar %d's %s", out.command, name)
	}
	return name
}
