package stdio

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/pkg/capture"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// Start sets the streams flowing and starts the idle clock. That clock waits while
// payload is frozen, by whomever. payload is nil if the cgroup layer is waived.
func (s *Set) Start(payload *scope.Cgroup) {
	for _, out := range s.outputs {
		out.Start()
	}
	for _, in := range s.inputs {
		in.feeder.Start()
	}
	s.startedAt = time.Now()
	s.idle.Start()
	if payload != nil && s.deadline.IdleTimeout > 0 {
		s.stopWatchingFreezer = pauseWhileFrozen(s.idle, payload)
	}
}

// IdleClock counts the time since the main command last wrote.
func (s *Set) IdleClock() *capture.IdleClock { return s.idle }

func pauseWhileFrozen(idle *capture.IdleClock, payload *scope.Cgroup) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for changed, was := payload.Watch(ctx), false; ; {
			select {
			case <-ctx.Done():
				return
			case <-changed:
			}
			frozen, _ := payload.Frozen() // If that cannot be read, the clock keeps running.
			if frozen && !was {
				idle.Pause()
			} else if was && !frozen {
				idle.Resume()
			}
			was = frozen
		}
	})
	return func() {
		cancel()
		watcher.Wait()
	}
}

// Finish delivers the last output of a run whose teardown is over, and ends the
// streams. It reports whether a stream still had a writer, which means that some
// process is left. nothingLeft is whether the other evidence says that none is.
func (s *Set) Finish(r *report.Report, nothingLeft bool) (stillWritten bool) {
	soon := time.Now().Add(s.deadline.Allow(budget.ForceTime))
	readersBy, writersBy := soon, soon
	// Run bare, a command would have waited for its reader with its last writes. So
	// the reader of one that ended by itself gets the rest of the command's time.
	if interrupted := slices.Contains([]string{"SIGINT", "SIGQUIT", "SIGHUP"}, r.Signal); endedByItself(r.Outcome) && !interrupted {
		readersBy = time.Now().Add(max(s.deadline.CommandTimeLeft(), time.Until(soon)))
	}
	// The writer may then be only a fork of the calling program's, which on a busy
	// machine takes a while to reach its exec and close the pipe.
	if nothingLeft {
		writersBy = time.Now().Add(s.deadline.Allow(max(s.deadline.KillWait, time.Until(soon))))
	}
	s.finish(soon, readersBy, writersBy)
	return slices.ContainsFunc(s.outputs, func(out *output) bool { return out.ending.Abandoned })
}

// finish waits until readersBy for the caller's writers to take the output, and until
// writersBy for the end of each pipe. After a request to stop, it waits until soon.
func (s *Set) finish(soon, readersBy, writersBy time.Time) {
	s.idle.Stop()
	if s.stopWatchingFreezer != nil {
		s.stopWatchingFreezer()
	}
	if len(s.outputs) == 0 && len(s.inputs) == 0 {
		close(s.finished)
		return
	}
	ctx, giveUp := context.WithDeadline(context.Background(), readersBy)
	defer giveUp()
	if s.options.Log != nil || s.options.OnActivity != nil || s.options.OnChunk != nil {
		go s.giveUpOnBlockedHook(ctx, giveUp, soon)
	}
	var finishing sync.WaitGroup
	for _, out := range s.outputs {
		finishing.Go(func() { out.ending = out.Finish(ctx, writersBy) })
	}
	for _, in := range s.inputs {
		finishing.Go(func() {
			ctx, cancel := context.WithDeadline(ctx, soon)
			defer cancel()
			in.unread, in.err = in.feeder.Finish(ctx)
		})
	}
	go func() {
		finishing.Wait()
		close(s.finished)
	}()

	s.gaveUpAs = report.Timeout
	select {
	case <-s.finished:
	case <-s.stop.Requested():
		s.gaveUpAs = report.Stopped
		defer time.AfterFunc(time.Until(soon), giveUp).Stop()
		<-s.finished
	}
}

func endedByItself(outcome report.Outcome) bool {
	return outcome == report.Exited || outcome == report.Signaled
}
