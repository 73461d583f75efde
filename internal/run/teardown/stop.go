package teardown

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

const (
	// freezeTime bounds the wait for a freeze, which a process that is stuck in the
	// kernel holds up.
	freezeTime = 250 * time.Millisecond
	// exitLag is how long the kernel may still count a process in its cgroup after
	// that process was reaped.
	exitLag = 500 * time.Millisecond
)

// Policy says how gently to stop a tree. The zero value kills at once.
type Policy struct {
	// Signals ask the processes to stop, and CONT follows them. Without any, Grace
	// is only a wait, for a tree that somebody else has asked already.
	Signals []syscall.Signal
	// Grace is the time from Signals to KILL. If it is zero, only KILL is sent.
	Grace time.Duration
	// GraceCut, if set, ends the grace early when it ends. KillWait is not affected.
	GraceCut context.Context
	// KillWait is the time for KILL to take effect.
	KillWait time.Duration
}

// Stop asks every process to stop, waits out the grace, and then kills until the
// tree is empty or the time is up. The end of ctx cuts the waits short, but KILL is
// still sent. The evidence that Stop returns has no verdict yet.
func (t *Tree) Stop(ctx context.Context, policy Policy) report.Cleanup {
	if t.Reaper == nil && t.Cgroup != nil {
		watching, stopWatching := context.WithCancel(ctx)
		defer stopWatching()
		t.cgroupChanged = t.Cgroup.Watch(watching)
	}
	t.reap()
	if cut := policy.GraceCut != nil && policy.GraceCut.Err() != nil; policy.Grace > 0 && !cut && !t.Empty() {
		t.askAndWait(ctx, policy)
	}
	if t.StepsEnded != nil {
		// KILL would also take the subreapers that the steps need for their evidence.
		forSteps, cancel := context.WithTimeout(ctx, max(policy.KillWait, 2*exitLag)/2)
		began := time.Now()
		t.Await(forSteps, t.StepsEnded, func() bool { return true })
		cancel()
		policy.KillWait = max(policy.KillWait-time.Since(began), exitLag)
	}
	if !t.Empty() {
		if t.Childless() {
			policy.KillWait = max(policy.KillWait, exitLag)
		}
		t.kill(ctx, policy.KillWait)
	}
	return t.evidence()
}

func (t *Tree) askAndWait(ctx context.Context, policy Policy) {
	empty := t.Empty
	if len(policy.Signals) > 0 {
		signals := slices.Concat(policy.Signals, []syscall.Signal{unix.SIGCONT})
		t.askOnce(ctx, signals)
		empty = func() bool {
			// A process outside the cgroup comes into reach only when its parent dies.
			if Vacant(ProbeCgroup(t.Cgroup)) {
				t.askOrphans(signals)
			}
			return t.Empty()
		}
	}
	ctx, cancel := context.WithTimeout(ctx, policy.Grace)
	defer cancel()
	if policy.GraceCut != nil {
		defer context.AfterFunc(policy.GraceCut, cancel)()
	}
	t.Await(ctx, empty, t.Childless)
}

// askOnce sends every process the signals exactly once, and leaves the cgroup thawed.
func (t *Tree) askOnce(ctx context.Context, signals []syscall.Signal) {
	t.asked = map[int]bool{}
	// While the cgroup is frozen, nothing can fork or change its group between
	// being listed and being signalled.
	if t.Cgroup != nil {
		ctx, cancel := context.WithTimeout(ctx, freezeTime)
		_ = t.Cgroup.Freeze(ctx)
		cancel()
	}
	t.EndJobControl(signals[0])
	members := t.membersBy((*scope.Cgroup).PIDsOutsideSteps)
	t.signalled.add(t.leftovers(members), signals[0])
	outsideGroups := t.takeUnasked(members)
	t.askOrphans(signals)
	for _, group := range t.Groups {
		for _, sig := range signals {
			t.signalGroup(group, sig)
		}
	}
	if t.Cgroup != nil {
		_, err := t.Cgroup.Signal(outsideGroups, signals...)
		t.noteFailure(err)
		t.noteFailure(t.Cgroup.Thaw())
	}
}

func (t *Tree) askOrphans(signals []syscall.Signal) {
	orphans := t.orphans()
	t.signalled.add(t.leftovers(orphans), signals[0])
	for _, pid := range t.takeUnasked(orphans) {
		t.noteFailure(t.Reaper.Signal(pid, signals...))
	}
}

// takeUnasked returns those of pids that no group signal reaches and that have not
// been asked to stop yet, and marks them as asked.
func (t *Tree) takeUnasked(pids []int) []int {
	var reached []int
	for _, group := range t.Groups {
		if _, err := t.Owner.Populated(group); err == nil {
			reached = append(reached, group.PGID)
		}
	}
	var unasked []int
	for _, pid := range t.leftovers(pids) {
		if pgid, _ := unix.Getpgid(pid); !t.asked[pid] && !slices.Contains(reached, pgid) {
			t.asked[pid] = true
			unasked = append(unasked, pid)
		}
	}
	return unasked
}

// kill works in rounds, because a fork can race cgroup.kill on some kernels, and
// each death outside the cgroup may bring new orphans.
func (t *Tree) kill(ctx context.Context, wait time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	end, _ := ctx.Deadline()
	orphansDue := time.Now().Add(time.Until(end) / 4)
	t.EndJobControl(0)
	t.signalled.add(t.leftovers(t.membersBy((*scope.Cgroup).PIDsWithSteps)), unix.SIGKILL)
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		// One write to cgroup.kill does what would take a pidfd for each orphan, so
		// the orphans wait until it has worked, or has had a quarter of the time.
		cgroupVacant := Vacant(ProbeCgroup(t.Cgroup))
		if cgroupVacant || !time.Now().Before(orphansDue) {
			t.killOrphans()
		}
		if !cgroupVacant {
			t.noteFailure(t.Cgroup.Kill())
		}
		for _, group := range t.allGroups() {
			t.signalGroup(group, unix.SIGKILL)
		}
		for _, helper := range t.Helpers {
			t.noteFailure(helper.Signal(unix.SIGKILL))
		}
		round, cancel := context.WithTimeout(ctx, pause)
		empty := t.Await(round, func() bool {
			if cgroupVacant {
				t.killOrphans()
			}
			return t.Empty()
		}, nil)
		cancel()
		if empty || ctx.Err() != nil {
			return
		}
	}
}

func (t *Tree) killOrphans() {
	orphans := t.orphans()
	t.signalled.add(t.leftovers(orphans), unix.SIGKILL)
	for _, pid := range orphans {
		t.noteFailure(t.Reaper.Signal(pid, unix.SIGKILL))
	}
}

// signalGroup reaches at least the leader where the kernel cannot signal a group.
func (t *Tree) signalGroup(group pidfdgroup.Group, sig syscall.Signal) {
	err := t.Owner.Signal(group, sig)
	if errors.Is(err, pidfdgroup.ErrUnsupported) {
		err = t.Owner.SignalLeader(group, sig)
	}
	t.noteFailure(err)
}
