package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/units"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner/internal/record"
	"github.com/cgrun/cgrun/pkg/scope"
)

func (s *streamSet) start() {
	for _, out := range s.outputs {
		out.Start()
	}
	for _, in := range s.inputs {
		in.feeder.Start()
	}
	if s.terminal != nil {
		go s.watchPauses()
	}
	s.startedAt = time.Now()
	s.clock.Start()
	if payload := s.p.payload(); payload != nil && s.p.spec.IdleTimeout > 0 {
		s.stopWatching = s.watchFreezer(payload)
	}
}

// watchFreezer pauses the idle clock while the payload is frozen, by whomever.
func (s *streamSet) watchFreezer(payload *scope.Cgroup) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for changed, was := payload.Watch(ctx), false; ; {
			select {
			case <-ctx.Done():
				return
			case <-changed:
			}
			frozen, _ := payload.Frozen() // What cannot be read leaves the clock running.
			if frozen && !was {
				s.clock.Pause()
			} else if was && !frozen {
				s.clock.Resume()
			}
			was = frozen
		}
	})
	return func() {
		cancel()
		watcher.Wait()
	}
}

// finish ends the streams of a run whose processes are gone, and reports
// whether one still had a writer.
func (s *streamSet) finish(outcome report.Outcome, deadline time.Time) (abandoned bool) {
	s.clock.Stop()
	if s.stopWatching != nil {
		s.stopWatching()
	}
	ctx, cancel := context.WithDeadline(context.Background(), s.readersBy(outcome, deadline))
	defer cancel()
	if spec := s.p.spec; spec.OnActivity != nil || spec.OnChunk != nil {
		go s.watchHooks(ctx, cancel, deadline)
	}
	writersBy := s.writersBy(deadline)
	var finishing sync.WaitGroup
	for _, out := range s.outputs {
		finishing.Go(func() { out.ending = out.Finish(ctx, writersBy) })
	}
	for _, in := range s.inputs {
		finishing.Go(func() {
			ctx, cancel := context.WithDeadline(ctx, deadline)
			defer cancel()
			in.unread, in.err = in.feeder.Finish(ctx)
		})
	}
	go func() {
		finishing.Wait()
		close(s.over)
	}()

	s.gaveUp = report.Timeout
	select {
	case <-s.over:
	case <-s.p.stopAsked:
		s.gaveUp = report.Stopped
		defer time.AfterFunc(time.Until(deadline), cancel).Stop()
		<-s.over
	}
	return slices.ContainsFunc(s.outputs, func(out *output) bool { return out.ending.Abandoned })
}

// writersBy is when to abandon a stream that still has a writer. Where nothing
// else is amiss, that may only be a fork of the calling program's, on its way to
// an exec on a busy machine.
func (s *streamSet) writersBy(deadline time.Time) time.Time {
	if cleanup := s.p.result.Cleanup; cleanup == nil || record.Verdict(cleanup, true) != report.Clean {
		return deadline
	}
	return time.Now().Add(s.p.clock.allow(max(s.p.spec.KillWait, time.Until(deadline))))
}

// readersBy is when to give up on writers that have not taken all the
// output. Run bare, a command would have waited for its reader with its last
// writes, so one that ended by itself has the rest of its own time.
func (s *streamSet) readersBy(outcome report.Outcome, deadline time.Time) time.Time {
	spec := s.p.spec
	interrupted := slices.Contains([]string{"SIGINT", "SIGQUIT", "SIGHUP"}, s.p.result.Signal)
	if !endedByItself(outcome) || interrupted {
		return deadline
	}
	left := units.Forever
	if spec.Timeout > 0 {
		left = time.Until(s.p.deadline)
	}
	if spec.OuterTimeout > 0 {
		left = min(left, time.Until(s.p.result.StartedAt.Add(spec.OuterTimeout-forceTime)))
	}
	return time.Now().Add(max(left, time.Until(deadline)))
}

// watchHooks gives up on the output if a hook, unlike a slow reader, outlasts
// the idle timeout or the teardown's time.
func (s *streamSet) watchHooks(ctx context.Context, giveUp func(), deadline time.Time) {
	spec := s.p.spec
	patience := min(cmp.Or(spec.IdleTimeout, units.Forever), spec.teardownTime())
	for wait := max(s.p.clock.allow(patience), time.Until(deadline)); ; wait = max(patience, moment) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		if s.inHooks.Load() > 0 {
			giveUp()
		}
	}
}

func endedByItself(outcome report.Outcome) bool {
	return outcome == report.Exited || outcome == report.Signaled
}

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
	for _, err := range s.hooks.Close() {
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
		result.Error, result.cause = record.Explain(err), err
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

func (s *streamSet) close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	select {
	case <-s.over:
	default: // Nothing has run.
		s.finish(report.Refused, time.Now())
	}
	s.hooks.Close()
	_ = s.null.Close()
}
