package supervisor

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/run/teardown"
	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// unitStopLag is how long after the command's processes the supervisor may get
// its own TERM from "systemctl stop", which signals the payload first.
const unitStopLag = 100 * time.Millisecond

// supervise is the life of a run. An error means that nothing has run.
func (s *supervisor) supervise() (*protocol.Final, error) {
	if err := s.prepare(); err != nil {
		return nil, err
	}
	if err := s.awaitRelease(); err != nil {
		return nil, err
	}

	started := time.Now()
	s.startClocks()
	final := &protocol.Final{Statuses: make([]report.Status, len(s.plan.Commands))}
	running, err := s.release()
	failed, execFailed := errors.AsType[*pidfdgroup.ExecError](err)
	switch {
	case execFailed:
		final.Outcome, final.Error = report.ExecFailed, &report.Error{Cause: failed.Error()}
	case err != nil && len(running) == 0:
		return nil, err
	case err != nil:
		final.Outcome, final.Error = report.Stopped, &report.Error{Cause: err.Error()}
	case !running[0]:
		final.Outcome = s.reason()
	default:
		_ = s.tell(protocol.Event{Started: true})
		protocol.RehearseEnding()
		final.Outcome = s.wait()
	}

	s.tearDown(final, running)
	if execFailed {
		final.Statuses[0].ExitCode = new(failed.Status())
	}
	if s.scope != nil {
		final.Usage = s.scope.Payload.Usage()
	}
	final.Usage.WallSeconds = new(time.Since(started).Seconds())
	return final, nil
}

// awaitRelease returns when the gates are to be opened, or ended by a stop. A stop
// does not cut it short: the controller still adopts the groups, and must find them.
func (s *supervisor) awaitRelease() error {
	select {
	case <-s.released:
	case <-s.eof:
		<-s.ctx.Done()
	case <-time.After(pidfdgroup.GateTimeout):
		if s.ctx.Err() == nil {
			return errors.New("the controller did not release the command in time")
		}
	}
	return nil
}

func (s *supervisor) startClocks() {
	if s.plan.Timeout > 0 {
		time.AfterFunc(s.plan.Timeout, func() { s.cancel(ending(report.Timeout)) })
	}
	if s.plan.CPUTime > 0 {
		go teardown.WatchCPU(s.ctx, s.scope.Payload, s.plan.CPUTime, func() { s.cancel(ending(report.CPULimit)) })
	}
}

// release opens the sidecars' gates and then the main command's, unless a stop
// was asked for first. It says which commands run.
func (s *supervisor) release() (running map[int]bool, err error) {
	running = map[int]bool{}
	if s.ctx.Err() != nil && s.reason() == report.Stopped {
		return running, nil
	}
	for n := range s.plan.Commands {
		i := (n + 1) % len(s.plan.Commands)
		ctx, cancel := context.WithTimeout(s.ctx, pidfdgroup.GateTimeout)
		err := s.launcher.release(ctx, i)
		cancel()
		// An exec that is still under way is the command's own time.
		if err != nil && !errors.Is(err, context.Canceled) && !errors.Is(err, context.DeadlineExceeded) {
			return running, err
		}
		running[i] = true
	}
	return running, nil
}

// reason is why the run is being stopped.
func (s *supervisor) reason() report.Outcome {
	why, _ := errors.AsType[ending](context.Cause(s.ctx))
	return report.Outcome(why)
}

// wait returns when the run has ended, with the reason.
func (s *supervisor) wait() report.Outcome {
	ended := func() bool {
		_, ended := s.launcher.status(0)
		return ended
	}
	if !s.run.Await(s.ctx, ended, nil) || s.stoppedWithUnit() {
		return s.reason()
	}
	s.run.Unanchor(0)
	if s.plan.WaitAll && !s.settle(s.ctx) {
		return s.reason()
	}
	return s.ownOutcome()
}

// stoppedWithUnit reports whether the leader's end was the first half of a stop
// of the whole scope.
func (s *supervisor) stoppedWithUnit() bool {
	status, _ := s.launcher.status(0)
	if s.plan.Enrol != nil && (status.Signal() == unix.SIGTERM || status.ExitStatus() == 128+int(unix.SIGTERM)) {
		select {
		case <-s.ctx.Done():
		case <-time.After(unitStopLag):
		}
	}
	return s.ctx.Err() != nil && s.reason() == report.Stopped
}

// ownOutcome names the end of a leader that cgrun did not stop.
func (s *supervisor) ownOutcome() report.Outcome {
	status, _ := s.launcher.status(0)
	if s.scope != nil {
		// The leader may see its child die, and exit, before its own turn comes.
		if s.scope.Payload.OOMGroupKilled() {
			return report.OOM
		}
		if status.Signal() == unix.SIGKILL {
			if kills := s.scope.Payload.Usage().OOMKills; kills != nil && *kills > 0 {
				return report.OOM
			}
		}
	}
	if status.Signaled() {
		return report.Signaled
	}
	return report.Exited
}

// settle waits for what the main command started to leave by itself. Sidecars
// never do, so with them only the main group and its cgroup count.
func (s *supervisor) settle(ctx context.Context) bool {
	if len(s.plan.Commands) == 1 {
		return s.run.Await(ctx, s.run.Empty, s.run.Childless)
	}
	var leaf *scope.Cgroup
	if s.scope != nil && s.plan.Sandbox == nil {
		leaf = s.leaves[0]
	}
	return s.run.Await(ctx, func() bool {
		return teardown.GroupsVacant(teardown.ProbeGroups(&s.owner, s.run.Groups[:1])) && teardown.Vacant(teardown.ProbeCgroup(leaf))
	}, func() bool { return true })
}

// tearDown ends what is left, and adds the evidence and the statuses to final.
func (s *supervisor) tearDown(final *protocol.Final, running map[int]bool) {
	endedAt := time.Now()
	_ = s.tell(protocol.Event{Ending: new(s.status(0, running))})
	for i, group := range s.run.Groups {
		if !running[i] {
			_ = s.owner.SignalLeader(group, unix.SIGKILL)
		}
	}
	if s.scope != nil {
		_ = s.scope.Root.SetNote(live.StoppingKey, []byte("1"))
	}
	byItself := final.Outcome == report.Exited || final.Outcome == report.Signaled
	if byItself && s.plan.ExitGrace > 0 {
		ctx, cancel := context.WithTimeout(s.ctx, s.plan.ExitGrace)
		s.settle(ctx)
		cancel()
	}
	s.unanchorSandbox()
	final.Cleanup = s.run.Stop(s.plan.StopSignals, s.plan.Grace, s.plan.KillWait)
	teardown.Place(&final.Cleanup.Cgroup, s.scope)
	for i := range final.Statuses {
		final.Statuses[i] = s.status(i, running)
	}
	if at := s.signalledAt.Load(); byItself && at != nil && at.Sub(endedAt) < unitStopLag {
		final.Outcome = report.Stopped
	}
}

func (s *supervisor) status(i int, running map[int]bool) report.Status {
	status, ended := s.launcher.status(i)
	switch {
	case !ended || !running[i]:
		return report.Status{}
	case status.Signaled():
		return report.Status{Signal: units.SignalName(status.Signal())}
	default:
		return report.Status{ExitCode: new(status.ExitStatus())}
	}
}

// paused tells the controller that the main leader has stopped, if it listens.
func (s *supervisor) paused() { _ = s.conn.SendBy(time.Now(), protocol.Event{Paused: true}) }
