package supervisor

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/run/teardown"
	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
)

// unitStopLag is how long after the command's processes the supervisor may get
// its own TERM from "systemctl stop", which signals the payload first.
const unitStopLag = 100 * time.Millisecond

// supervise is the life of a run. An error means that nothing has run.
func (s *supervisor) supervise() (*protocol.Final, error) {
	if err := s.prepare(); err != nil {
		return nil, err
	}
	started := time.Now()
	if s.hasNamedSidecars() {
		s.awaitSidecars()
	}
	err := s.awaitRelease()
	if err == nil {
		err = s.followService()
	}
	if !s.hasNamedSidecars() {
		started = time.Now()
	}

	oom := s.watchOOMKills()
	final := &protocol.Final{Statuses: make([]report.Status, len(s.plan.Commands))}
	var running map[int]bool
	if err == nil {
		s.beginServing()
		running, err = s.release()
	}
	failed, execFailed := errors.AsType[*pidfdgroup.ExecError](err)
	switch {
	case execFailed:
		final.Outcome, final.Error = report.ExecFailed, fault.New(report.CodeExecFailed, failedCommand(running, len(s.plan.Commands)), failed.Error(), "")
	case err != nil && len(running) == 0 && !s.hasNamedSidecars():
		return nil, err
	case err != nil:
		final.Outcome, final.Error = report.Stopped, fault.Explain(err)
	case !running[0]:
		final.Outcome = s.reason()
	default:
		_ = s.tell(protocol.Event{Started: true})
		if s.plan.Open {
			final.Outcome, final.Error = s.waitForStop()
		} else {
			final.Outcome = s.wait(oom)
		}
	}

	s.tearDown(final, running)
	if execFailed {
		final.Statuses[0].ExitCode = new(failed.Status())
	}
	if s.scope != nil {
		final.Usage = s.scope.Payload.Usage()
	}
	final.Usage.WallSeconds, final.Update = new(time.Since(started).Seconds()), s.update.Load()
	return final, nil
}

// failedCommand names the field of the command that could not be executed. The sidecars
// are released first, so it was the main command only if they all run.
func failedCommand(running map[int]bool, commands int) fault.Field {
	if len(running) < commands-1 {
		return fault.Sidecars
	}
	return fault.Command
}

// awaitRelease returns when the controller says to open the gates, or is lost. A request
// to stop does not cut it short: the controller still adopts the groups, and must find them.
func (s *supervisor) awaitRelease() error {
	select {
	case <-s.released:
	case <-s.controllerLost:
		<-s.ctx.Done()
	case <-time.After(pidfdgroup.GateTimeout):
		if s.ctx.Err() == nil {
			return fault.New(report.CodeTimedOut, fault.None, "the controller did not release the command in time", "")
		}
	}
	return nil
}

// beginServing starts the run's clocks and the forking of steps, unless it has done so before.
func (s *supervisor) beginServing() {
	if s.timeout.Load() != nil {
		return
	}
	go func() { s.launcher.serveSteps(<-s.steps.socket) }()
	s.timeout.Store(startTimeout(s.plan.Time.Timeout, func() { s.cancel(stopReason(report.Timeout)) }))
	if s.plan.Time.CPUTime > 0 {
		go budget.WatchCPU(s.ctx, s.scope.Payload, s.plan.Time.CPUTime, func() { s.cancel(stopReason(report.CPULimit)) })
	}
}

// release opens the sidecars' gates and then the main command's, unless a stop
// was asked for first. It says which commands run.
func (s *supervisor) release() (running map[int]bool, err error) {
	running = map[int]bool{}
	if s.ctx.Err() != nil && (s.reason() == report.Stopped || s.hasNamedSidecars()) {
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
	why, _ := errors.AsType[stopReason](context.Cause(s.ctx))
	return report.Outcome(why)
}

// wait returns when the run has ended, with the reason.
func (s *supervisor) wait(oom *teardown.OOMWatch) report.Outcome {
	defer s.thawWhenLeaderDies()()
	ended := func() bool {
		_, ended := s.launcher.status(0)
		return ended
	}
	if !s.tree.Await(s.ctx, ended, nil) || s.stoppedWithUnit() {
		return s.reason()
	}
	// This is settled at once, since a later kill cannot have been the leader's.
	status, _ := s.launcher.status(0)
	oomKilled := s.scope != nil && oom.KilledLeader(status, s.leaves[0], s.scope.Payload)
	s.tree.EndJobControl(0)
	if s.plan.WaitAll && !s.waitForLeftovers(s.ctx) {
		return s.reason()
	}
	return s.ownOutcome(oomKilled)
}

// waitForStop is wait for a run without a command. That ends by itself only if its sandbox does.
func (s *supervisor) waitForStop() (report.Outcome, *report.Error) {
	sandboxEnded := func() bool { return len(s.tree.Carriers) > 0 && !teardown.LeaderLives(&s.owner, s.tree.Carriers[0]) }
	switch {
	case !s.tree.Await(s.ctx, sandboxEnded, nil):
		return s.reason(), nil
	case s.scope != nil && s.scope.Payload.OOMGroupKilled():
		return report.OOM, nil
	}
	return report.Stopped, fault.New(report.CodeLost, fault.None, "the sandbox's init was lost", "")
}

// stoppedWithUnit reports whether the leader died because systemd is stopping the whole
// scope. In that case the supervisor's own TERM is about to arrive.
func (s *supervisor) stoppedWithUnit() bool {
	status, _ := s.launcher.status(0)
	if (s.plan.Enrol != nil || s.plan.Service != nil) && (status.Signal() == unix.SIGTERM || status.ExitStatus() == 128+int(unix.SIGTERM)) {
		select {
		case <-s.ctx.Done():
		case <-time.After(unitStopLag):
		}
	}
	return s.ctx.Err() != nil && s.reason() == report.Stopped
}

// ownOutcome names the end of a leader that cgrun did not stop.
func (s *supervisor) ownOutcome(oomKilled bool) report.Outcome {
	// When the whole payload is killed, the leader may see its child die, and exit,
	// before its own turn comes.
	if oomKilled || s.scope != nil && s.scope.Payload.OOMGroupKilled() {
		return report.OOM
	}
	status, _ := s.launcher.status(0)
	if status.Signaled() {
		return report.Signaled
	}
	return report.Exited
}

// waitForLeftovers reports whether all that the main command started left by itself before
// ctx ended. Steps are not waited for. Sidecars never leave, so with them only the main group
// and its cgroup count.
func (s *supervisor) waitForLeftovers(ctx context.Context) bool {
	if !s.hasSidecars() {
		return s.tree.Await(ctx, func() bool { return s.tree.Empty() || s.onlyStepsLeft() },
			func() bool { return s.tree.Childless() || s.steps.used.Load() })
	}
	return s.tree.Await(ctx, func() bool {
		return teardown.GroupsVacant(teardown.ProbeGroups(&s.owner, s.tree.Groups[:1])) && teardown.Vacant(teardown.ProbeCgroup(s.leaf(0)))
	}, func() bool { return true })
}

// tearDown ends what is left, and adds the evidence and the statuses to final.
func (s *supervisor) tearDown(final *protocol.Final, running map[int]bool) {
	endedAt := time.Now()
	_ = s.tell(protocol.Event{Ending: new(s.status(0, running))})
	s.allowSandboxToExit()
	for i, group := range s.tree.Groups {
		if !running[i] {
			_ = s.owner.SignalLeader(group, unix.SIGKILL)
		}
	}
	if s.scope != nil {
		_ = s.scope.Root.SetNote(live.StoppingKey, []byte("1"))
	}
	byItself := final.Outcome == report.Exited || final.Outcome == report.Signaled
	if byItself && s.plan.Time.ExitGrace > 0 {
		ctx, cancel := context.WithTimeout(s.ctx, s.plan.Time.ExitGrace)
		s.waitForLeftovers(ctx)
		cancel()
	}
	s.endSandboxJobControl()
	s.leaveStepsToController()
	policy := teardown.Policy{Signals: s.plan.StopSignals, Grace: s.plan.Time.Grace, KillWait: s.plan.Time.KillWait}
	if s.graceSpent.Load() {
		policy.Grace = 0
	}
	if s.hasSidecars() {
		policy = s.stopInOrder(policy, final, running)
	}
	final.Cleanup = s.tree.Stop(context.Background(), policy)
	teardown.NameScope(&final.Cleanup.Cgroup, s.scope)
	for i := range final.Statuses {
		final.Statuses[i] = s.status(i, running)
	}
	if at := s.signalledAt.Load(); byItself && at != nil && at.Sub(endedAt) < unitStopLag {
		final.Outcome = report.Stopped
	}
}

func (s *supervisor) status(i int, running map[int]bool) report.Status {
	if status, ended := s.launcher.status(i); ended && running[i] {
		return teardown.StatusOf(status)
	}
	return report.Status{}
}

// tellPaused tells the controller that a signal has stopped the main leader. It never blocks.
func (s *supervisor) tellPaused() { _ = s.conn.SendBy(time.Now(), protocol.Event{Paused: true}) }
