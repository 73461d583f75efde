package runner

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/run/record"
	"github.com/cgrun/cgrun/pkg/report"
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
	if len(s.outputs) == 0 && len(s.inputs) == 0 {
		close(s.over)
		return false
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

func endedByItself(outcome report.Outcome) bool {
	return outcome == report.Exited || outcome == report.Signaled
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
	s.hooks.close()
	_ = s.null.Close()
}
