// Package teardown ends every process of a run, and gathers the evidence that
// none is left. It is the same whatever ended the run, and no failure in it
// keeps another group or layer from being attempted.
package teardown

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/reap"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

const (
	// freezeTime bounds the wait for processes that are stuck in the kernel.
	freezeTime = 250 * time.Millisecond
	// exitLag is for the kernel, which may count a process in its cgroup for a
	// moment after it is reaped.
	exitLag = 500 * time.Millisecond
	// firstPause and lastPause space out probes for which no event will come.
	firstPause = time.Millisecond
	lastPause  = 128 * time.Millisecond
)

// Run is the supervisor's hold on a run's processes.
type Run struct {
	Owner *pidfdgroup.Owner
	// Groups are the commands'.
	Groups []pidfdgroup.Group
	// Carriers are groups that the commands depend on, such as a sandbox's.
	// They get no stop signal, only the final KILL.
	Carriers []pidfdgroup.Group
	// Own are cgrun's other processes among the run's, treated like Carriers.
	Own    []int
	Reaper *reap.Reaper
	// Payload is nil if the cgroup layer is waived.
	Payload *scope.Cgroup
	// Collect reaps the leaders that have exited. Changed, if set, fires when
	// it has news that no SIGCHLD announces.
	Collect func()
	Changed <-chan struct{}

	roster Roster
	// warned are the numbers that have had the stop signal by their own pidfd.
	warned   map[int]bool
	failures []string
}

// Stop sends signals and CONT to every process, waits out the grace, and kills
// until every layer is empty or killWait is over. It returns the evidence.
func (r *Run) Stop(signals []syscall.Signal, grace, killWait time.Duration) report.Cleanup {
	r.reap()
	if grace > 0 && !r.Empty() {
		r.ask(slices.Concat(signals, []syscall.Signal{unix.SIGCONT}), grace)
	}
	if !r.Empty() {
		if r.Childless() {
			killWait = max(killWait, exitLag)
		}
		r.kill(killWait)
	}
	evidence := r.observe()
	var survivors []int
	if !Vacant(evidence.Cgroup.Layer) {
		survivors = r.members()
	}
	if evidence.Reaper.State != report.Empty {
		survivors = slices.Concat(survivors, r.orphans(), r.livingLeaders())
	}
	r.roster.Into(&evidence, survivors)
	if !allVacant(&evidence) {
		evidence.Errors = r.failures
	}
	return evidence
}

// Await reaps until done reports true or ctx ends, and returns done's last
// answer. It sleeps until a child changes, unless poll says that what done
// waits for may come without that.
func (r *Run) Await(ctx context.Context, done, poll func() bool) bool {
	for pause := firstPause; ; {
		r.reap()
		if done() {
			return true
		}
		if ctx.Err() != nil {
			return false
		}
		var tick <-chan time.Time
		if poll != nil && poll() {
			tick = time.After(pause)
		}
		select {
		case <-ctx.Done():
		case <-r.Reaper.Wake():
		case <-r.Changed:
		case <-tick:
			pause = min(2*pause, lastPause)
		}
	}
}

// Childless reports whether no SIGCHLD can come. Until then the last process to
// go is a child; afterwards only the kernel's lag or a stranger fills a layer.
func (r *Run) Childless() bool {
	populated, err := r.Reaper.Populated()
	return !populated || err != nil
}

func (r *Run) reap() {
	r.Collect()
	_, err := r.Reaper.Reap()
	r.note(err)
}

// ask gives every process the signals once, and the grace to act on them.
func (r *Run) ask(signals []syscall.Signal, grace time.Duration) {
	r.warned = map[int]bool{}
	// While the payload is frozen, nothing can fork or change its group between
	// being listed and being signalled.
	if r.Payload != nil {
		ctx, cancel := context.WithTimeout(context.Background(), freezeTime)
		_ = r.Payload.Freeze(ctx)
		cancel()
	}
	r.Unanchor(signals[0])
	members := r.members()
	r.roster.Add(r.leftovers(members), signals[0])
	strays := r.strays(members)
	r.askOrphans(signals)
	for _, group := range r.Groups {
		for _, sig := range signals {
			r.signalGroup(group, sig)
		}
	}
	if r.Payload != nil {
		_, err := r.Payload.Signal(strays, signals...)
		r.note(err)
		r.note(r.Payload.Thaw())
	}

	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	r.Await(ctx, func() bool {
		// A process outside the cgroup is in reach only once its parent dies.
		if Vacant(ProbeCgroup(r.Payload)) {
			r.askOrphans(signals)
		}
		return r.Empty()
	}, r.Childless)
}

func (r *Run) askOrphans(signals []syscall.Signal) {
	orphans := r.orphans()
	r.roster.Add(r.leftovers(orphans), signals[0])
	for _, pid := range r.strays(orphans) {
		r.note(r.Reaper.Signal(pid, signals...))
	}
}

// strays picks the processes that no group signal reaches and that have not had
// their own, and counts them as having had it.
func (r *Run) strays(pids []int) []int {
	var reached []int
	for _, group := range r.Groups {
		if _, err := r.Owner.Populated(group); err == nil {
			reached = append(reached, group.PGID)
		}
	}
	var strays []int
	for _, pid := range r.leftovers(pids) {
		if pgid, _ := unix.Getpgid(pid); !r.warned[pid] && !slices.Contains(reached, pgid) {
			r.warned[pid] = true
			strays = append(strays, pid)
		}
	}
	return strays
}

// kill repeats itself because a fork can race cgroup.kill on some kernels, and
// each death outside the cgroup may bring new orphans.
func (r *Run) kill(wait time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	r.Unanchor(0)
	r.roster.Add(r.leftovers(r.members()), unix.SIGKILL)
	started := time.Now()
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		// One write does for a cgroup what would take a pidfd for each orphan,
		// so those wait until it has had its effect, or its chance.
		vacant := Vacant(ProbeCgroup(r.Payload))
		if vacant || time.Since(started) >= wait/4 {
			r.killOrphans()
		}
		if !vacant {
			r.note(r.Payload.Kill())
		}
		for _, group := range r.allGroups() {
			r.signalGroup(group, unix.SIGKILL)
		}
		round, cancel := context.WithTimeout(ctx, pause)
		empty := r.Await(round, func() bool {
			if vacant {
				r.killOrphans()
			}
			return r.Empty()
		}, nil)
		cancel()
		if empty || ctx.Err() != nil {
			return
		}
	}
}

func (r *Run) killOrphans() {
	orphans := r.orphans()
	r.roster.Add(r.leftovers(orphans), unix.SIGKILL)
	for _, pid := range orphans {
		r.note(r.Reaper.Signal(pid, unix.SIGKILL))
	}
}

// signalGroup reaches at least the leader where the groups layer is waived.
func (r *Run) signalGroup(group pidfdgroup.Group, sig syscall.Signal) {
	err := r.Owner.Signal(group, sig)
	if errors.Is(err, pidfdgroup.ErrUnsupported) {
		err = r.Owner.SignalLeader(group, sig)
	}
	r.note(err)
}

func (r *Run) allGroups() []pidfdgroup.Group { return slices.Concat(r.Groups, r.Carriers) }

// leftovers drops the leaders, whose fate is their status, and cgrun's own.
func (r *Run) leftovers(pids []int) []int {
	known := slices.Clone(r.Own)
	for _, group := range r.allGroups() {
		known = append(known, group.PID)
	}
	return slices.DeleteFunc(slices.Clone(pids), func(pid int) bool { return slices.Contains(known, pid) })
}

func (r *Run) livingLeaders() (pids []int) {
	for _, group := range r.allGroups() {
		if LeaderLives(r.Owner, group) {
			pids = append(pids, group.PID)
		}
	}
	return pids
}

func (r *Run) members() []int {
	if r.Payload == nil {
		return nil
	}
	pids, err := r.Payload.PIDs()
	r.note(err)
	return pids
}

func (r *Run) orphans() []int {
	pids, err := r.Reaper.Orphans()
	r.note(err)
	return pids
}

// note keeps the first few different failures. A process that is gone is none.
func (r *Run) note(err error) {
	const most = 8
	if err == nil || errors.Is(err, unix.ESRCH) || errors.Is(err, unix.ECHILD) {
		return
	}
	if text := err.Error(); len(r.failures) < most && !slices.Contains(r.failures, text) {
		r.failures = append(r.failures, text)
	}
}
