package step

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/channel"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/internal/run/record"
	"github.com/cgrun/cgrun/internal/run/teardown"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// A Notice tells a step's client how it is going. One field is set.
type Notice struct {
	Started bool `json:",omitempty"`
	// Paused says that a signal has stopped the leader on its terminal.
	Paused bool `json:",omitempty"`
	// LeaderEnded is sent only if the step goes on without its leader.
	LeaderEnded bool `json:",omitempty"`
	// Ending says that a teardown begins which has something to wait for.
	Ending bool `json:",omitempty"`
	// Kept is the report of a step whose leader has ended and whose leftovers are kept.
	// The client has no further part in that step.
	Kept *report.Report `json:",omitempty"`
}

// life is the state of one call of Run.
type life struct {
	*Step
	notify func(Notice)
	tree   teardown.Tree
	// leaderExited is set as soon as the leader's pidfd says so, even if the subreaper
	// has been stopped and cannot.
	leaderExited atomic.Bool
	oom          teardown.OOMWatch
	// oomKilled is whether the leader was the OOM killer's victim, as judged when it ended.
	oomKilled bool
}

// Run releases the command, waits for its end, tears the step down and returns its report.
// Finish must follow. notify is called on Run's goroutine.
func (s *Step) Run(notify func(Notice)) *report.Report {
	l := &life{Step: s, notify: notify}
	l.tree = teardown.Tree{
		Cgroup: s.wholeCgroup(), Owner: &s.owner, Groups: []pidfdgroup.Group{s.group}, Reaper: s.subreaper, Collect: l.collect,
	}
	r := s.snapshot()
	if !s.caller.Unlisted {
		s.table.run.Events.Add(report.Event{Kind: report.StepStarted, Step: s.number, Command: r.Command})
	}
	began := time.Now()
	stopWatching := l.startWatchers()
	ran, err := l.release()
	if ran {
		notify(Notice{Started: true})
		r.Outcome = l.wait(&r)
	}
	stopWatching()

	r.Cleanup = new(l.tearDown(ran && r.Outcome == ""))
	l.judge(&r, ran, err)
	if s.cgroup != nil {
		r.Usage = s.cgroup.Usage()
	}
	r.Usage.WallSeconds = new(time.Since(began).Seconds())
	s.output.finish(&r)
	r.Cleanup.Verdict, r.EndedAt = record.Verdict(r.Cleanup, !l.subreaperLost()), time.Now()
	if s.cgroup != nil && teardown.Vacant(r.Cleanup.Cgroup.Layer) {
		if err := s.cgroup.Remove(); err != nil {
			r.Warnings = append(r.Warnings, err.Error())
		}
	}
	s.closeHandles()

	s.mu.Lock()
	defer s.mu.Unlock()
	if !channel.IsClosed(s.finished) {
		s.report = r
	}
	close(s.tornDown)
	return &r
}

func (s *Step) snapshot() report.Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.report
}

// startWatchers starts the clocks, and the watches on the leader and the OOM killer.
func (l *life) startWatchers() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var watchers sync.WaitGroup
	exited := make(chan struct{}, 1)
	l.tree.Changed = exited
	watchers.Go(func() {
		if l.owner.Wait(ctx, l.group) == nil {
			l.leaderExited.Store(true)
			exited <- struct{}{}
		}
	})
	// The timeout is the leader's alone in a step that keeps its leftovers.
	if timeout := l.spec.Time.Timeout; timeout > 0 {
		timer := time.AfterFunc(timeout, func() {
			if !l.spec.KeepLeftovers || !l.leaderExited.Load() {
				l.Stop(report.Timeout)
			}
		})
		context.AfterFunc(ctx, func() { timer.Stop() })
	}
	if limit := l.spec.Time.CPUTime; limit > 0 {
		watchers.Go(func() { budget.WatchCPU(ctx, l.cgroup.Cgroup, limit, func() { l.Stop(report.CPULimit) }) })
	}
	if l.cgroup != nil && l.spec.Limits.OOM == scope.OOMContinue {
		l.cgroup.Command.WatchOOMKills(ctx, func(total int64) { l.oom.Note(total, &l.owner, l.group) })
	}
	return func() {
		cancel()
		watchers.Wait()
	}
}

// release reports whether the command runs. If a stop came first, it does not, and there
// is no error.
func (l *life) release() (ran bool, err error) {
	if l.stopping.Err() != nil {
		_ = l.owner.SignalLeader(l.group, syscall.SIGKILL)
		return false, nil
	}
	l.output.start()
	ctx, cancel := context.WithTimeout(l.stopping, pidfdgroup.GateTimeout)
	defer cancel()
	// An exec that is still under way is the command's own time.
	if err := l.owner.Release(ctx, l.group); err != nil && ctx.Err() == nil {
		return false, err
	}
	return true, nil
}

// collect takes in the subreaper's news, for the tree.
func (l *life) collect() {
	if l.subreaper.LeaderStopped() && l.spec.Terminal {
		l.notify(Notice{Paused: true})
	}
	// The command can stop its subreaper, which runs as the same user.
	if populated, err := l.subreaper.Populated(); populated && err == nil && (l.leaderExited.Load() || l.stopping.Err() != nil) {
		_ = l.subreaper.SignalSelf(syscall.SIGCONT)
	}
}

func (l *life) subreaperLost() bool {
	_, err := l.subreaper.Populated()
	return err != nil
}

// wait returns when the step has ended, with the reason to stop it, or "" if there is none.
func (l *life) wait(r *report.Report) report.Outcome {
	leaderEnded := func() bool {
		_, ended := l.subreaper.LeaderStatus()
		return ended || l.subreaperLost()
	}
	if !l.tree.Await(l.stopping, leaderEnded, l.leaderExited.Load) {
		return l.reason()
	}
	l.leaderExited.Store(true)
	status, _ := l.subreaper.LeaderStatus()
	l.oomKilled = l.wasOOMKilled(status)
	l.tree.EndJobControl(0)
	if l.subreaperLost() || !l.spec.WaitAll && !l.spec.KeepLeftovers {
		return ""
	}
	if l.spec.KeepLeftovers {
		l.sendKept(*r)
	} else {
		l.notify(Notice{LeaderEnded: true})
	}
	if !l.waitForLeftovers(l.stopping) {
		return l.reason()
	}
	return ""
}

// waitForLeftovers reports whether the step emptied by itself, or lost its subreaper,
// before ctx ended. While the subreaper has a child, its news is enough to wake for.
func (l *life) waitForLeftovers(ctx context.Context) bool {
	return l.tree.Await(ctx, func() bool { return l.tree.Empty() || l.subreaperLost() }, func() bool {
		populated, _ := l.subreaper.Populated()
		return !populated
	})
}

func (l *life) reason() report.Outcome {
	why, _ := errors.AsType[stopReason](context.Cause(l.stopping))
	return report.Outcome(why)
}

func (l *life) wasOOMKilled(status syscall.WaitStatus) bool {
	// A leader that exits with 0 has not noticed the death of its children.
	if l.cgroup == nil || status == 0 {
		return false
	}
	// The leader may see its child die, and exit, before its own turn comes.
	return l.cgroup.OOMGroupKilled() || l.oom.KilledLeader(status, l.cgroup.Command, l.cgroup.Cgroup)
}

// sendKept gives the client the leader's status, and takes the output away from it.
func (l *life) sendKept(r report.Report) {
	l.output.keepRest()
	l.judge(&r, true, nil)
	if l.cgroup != nil {
		r.Usage = l.cgroup.Usage()
	}
	r.KeptLeftovers, r.EndedAt = true, time.Now()
	r.Usage.WallSeconds = new(r.EndedAt.Sub(r.StartedAt).Seconds())
	l.notify(Notice{Kept: &r})
}

// tearDown ends what is left, the steps within this one first, and returns the evidence.
func (l *life) tearDown(endedByItself bool) report.Cleanup {
	limits := l.spec.Time
	children := l.table.closeToChildren(l.Step)
	if len(children) > 0 || !l.tree.Empty() {
		l.notify(Notice{Ending: true})
		l.waitForThaw()
		l.stopChildren(children)
		if endedByItself && limits.ExitGrace > 0 {
			ctx, cancel := context.WithTimeout(l.stopping, limits.ExitGrace)
			l.waitForLeftovers(ctx)
			cancel()
		}
		l.endJobControl()
	}
	l.Stop(report.Stopped)
	policy := teardown.Policy{Signals: []syscall.Signal{l.spec.StopSignal}, Grace: limits.Grace, KillWait: limits.KillWait}
	if l.subreaperLost() {
		policy.Grace = 0
	}
	policy.GraceCut = l.graceLeft
	evidence := l.tree.Stop(context.Background(), policy)
	if evidence.Reaper.State == report.Populated && evidence.SurvivorsTotal == 0 {
		// The subreaper does not reap. Its death passes the dead on to the run's.
		_ = l.subreaper.SignalSelf(syscall.SIGKILL)
		evidence = l.tree.Stop(context.Background(), teardown.Policy{})
	}

	ctx, cancel := context.WithTimeout(context.Background(), budget.ForceTime)
	defer cancel()
	for _, child := range children {
		child.finishBy(ctx)
	}
	l.table.mu.Lock()
	evidence.UncleanSteps = l.uncleanSteps
	l.table.mu.Unlock()
	if l.cgroup != nil {
		teardown.NameScope(&evidence.Cgroup, l.table.run.Scope)
		evidence.Cgroup.Path = l.cgroup.Path()
	}
	return evidence
}

// waitForThaw puts the teardown off while the whole run is frozen. No process could act on
// the stop signal, and in a sandbox the subreaper is frozen too.
func (l *life) waitForThaw() {
	if l.cgroup == nil {
		return
	}
	payload := l.table.run.Scope.Payload
	if frozen, _ := payload.Frozen(); !frozen {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	for changed, frozen := payload.Watch(ctx), true; frozen; frozen, _ = payload.Frozen() {
		select {
		case <-changed:
		case <-l.table.ending:
			return
		}
	}
}

func (l *life) stopChildren(children []*Step) {
	if len(children) == 0 {
		return
	}
	if l.cgroup != nil {
		_ = l.cgroup.Thaw()
	}
	for _, child := range children {
		child.StopWithin(report.Stopped, l.spec.Time.Grace)
		context.AfterFunc(l.graceLeft, child.endGrace)
	}
	l.tree.StepsEnded = func() bool {
		return !slices.ContainsFunc(children, func(child *Step) bool { return !channel.IsClosed(child.tornDown) })
	}
}

// endJobControl comes before the teardown freezes the step, so that a leader which dies of
// the stop signal does not hang up on its group.
func (l *life) endJobControl() {
	if _, ended := l.subreaper.LeaderStatus(); l.spec.Terminal && !ended {
		l.tree.EndJobControl(l.spec.StopSignal)
	}
}

// judge sets the outcome and the status. r has an outcome already if the step was stopped.
func (l *life) judge(r *report.Report, ran bool, releaseErr error) {
	status, ended := l.subreaper.LeaderStatus()
	if ran && ended {
		r.Status = teardown.StatusOf(status)
	}
	failed, execFailed := errors.AsType[*pidfdgroup.ExecError](releaseErr)
	switch {
	case l.subreaperLost():
		r.Outcome = report.SupervisorLost
		r.Error = fault.New(report.CodeLost, fault.None, "the step's subreaper was lost", "")
	case execFailed:
		r.Outcome, r.ExitCode = report.ExecFailed, new(failed.Status())
		r.Error = fault.New(report.CodeExecFailed, fault.Command, failed.Error(), "")
	case releaseErr != nil:
		r.Outcome, r.Error = report.Stopped, fault.Explain(releaseErr)
	case !ran:
		r.Outcome = l.reason()
	case r.Outcome != "":
	case l.oomKilled:
		r.Outcome = report.OOM
	case status.Signaled():
		r.Outcome = report.Signaled
	default:
		r.Outcome = report.Exited
	}
}
