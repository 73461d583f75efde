package runner

import (
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/report"
)

// fill adds the streams to a result that has its verdict.
func (s *streamSet) fill(result *Result) {
	spec := s.p.spec
	streamsOf := func(command int) *report.Streams {
		if command == 0 {
			return &result.Streams
		}
		return &result.Sidecars[command-1].Streams
	}
	if result.LastActivityAt = s.clock.LastActivity(); result.LastActivityAt.IsZero() && spec.IdleTimeout > 0 {
		result.LastActivityAt = s.startedAt
	}
	for _, in := range s.inputs {
		// A terminal does not say how much of what was typed has been read.
		if in.command > 0 || !s.typed {
			streamsOf(in.command).StdinUnread = &in.unread
		}
		if in.err != nil {
			s.fail(fmt.Errorf("the command's input was cut short: %w", in.err))
		}
	}
	for _, err := range s.hooks.close() {
		s.p.warn(err)
	}
	for _, out := range s.outputs {
		s.judge(out, result)
	}

	succeeded := result.Outcome == report.Exited && result.ExitCode != nil && *result.ExitCode == 0 && result.Error == nil
	if spec.Strict && (!succeeded || result.Cleanup.Verdict != report.Clean) {
		return
	}
	for _, out := range s.outputs {
		if keep, streams := out.sink.Keep, streamsOf(out.command); keep != nil && out.stderr {
			streams.Stderr = new(keep.Output())
		} else if keep != nil {
			streams.Stdout = new(keep.Output())
		}
	}
}

// judge keeps a command that was quick to exit from hiding a loss of output.
func (s *streamSet) judge(out *output, result *Result) {
	spec := s.p.spec
	overflowed := out.sink.Keep != nil && out.sink.Keep.Overflowed()
	result.truncated = result.truncated || overflowed
	switch {
	case !endedByItself(result.Outcome):
	case overflowed && (spec.StopOnOverflow || spec.Strict && result.ExitCode != nil && *result.ExitCode == 0):
		result.Outcome = report.OutputLimit
	case out.ending.Undelivered && out.sink.To != nil && result.Outcome == report.Exited && !out.ending.Abandoned:
		result.Outcome = s.gaveUp
	}
	if out.ending.Undelivered {
		lost := s.p.warn
		if result.Outcome == report.Exited && !out.ending.Abandoned {
			lost = s.fail // Nothing else says that something is amiss.
		}
		lost(fmt.Errorf("the end of %s was not delivered: its reader did not take it in time", out))
	}
	// A reader that has left is no failure: the command gets its SIGPIPE.
	if err := out.ending.Err; err != nil && !errors.Is(err, syscall.EPIPE) && !errors.Is(err, io.ErrClosedPipe) {
		s.fail(fmt.Errorf("cannot pass on %s: %w", out, err))
	}
}

// fail records a failure that the command could not see for itself.
func (s *streamSet) fail(err error) {
	if result := s.p.result; result.Error == nil {
		result.Error, result.cause = fault.Explain(err), err
	} else {
		s.p.warn(err)
	}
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
