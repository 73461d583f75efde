// Package teardown ends every process of a tree, and gathers the evidence that
// none is left. It is cgrun's only teardown. The supervisor uses it at the end of
// a run, the controller when the supervisor is lost, and "cgrun stop" and
// "cgrun gc" when both are.
//
// Fill in a [Tree] with whichever layers you hold, and call [Tree.Stop]. A failure
// in one group or layer does not keep the others from being attempted. A layer
// that you do not hold is never reported as empty.
package teardown

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/scope"
)

// A probe for which no event will come is repeated after a pause that doubles from
// firstPause to lastPause.
const (
	firstPause = time.Millisecond
	lastPause  = 128 * time.Millisecond
)

// A Reaper adopts a tree's orphans. It is a *reap.Reaper where the caller is the
// subreaper itself, and a *pidfdgroup.Subreaper where another process is.
type Reaper interface {
	Wake() <-chan struct{}
	Populated() (bool, error)
	Orphans() ([]int, error)
	Signal(pid int, sigs ...syscall.Signal) error
}

// ownReaper is a Reaper that is the calling process. It must be told to reap, and it
// wakes at every death of a child.
type ownReaper interface{ Reap() (int, error) }

// Tree is the caller's hold on a set of processes. Every field may be zero. One
// goroutine at a time may use it.
type Tree struct {
	// Cgroup holds the processes. If it is nil, that layer reads as waived.
	Cgroup *scope.Cgroup

	// Owner holds the pidfds of Groups and Carriers.
	Owner *pidfdgroup.Owner
	// Groups are the process groups of the commands, the main command's first.
	Groups []pidfdgroup.Group
	// Carriers are groups that the commands depend on, such as bubblewrap's.
	// They get no stop signal, only the final KILL.
	Carriers []pidfdgroup.Group

	// Reaper adopts the orphans. If it is nil, that layer reads as unknown.
	Reaper Reaper
	// ReaperTookOver means that the processes' first subreaper was lost, and Reaper
	// belongs to a process above it. Its orphans are still killed and waited for,
	// but it has other children too, so the layer reads as unknown.
	ReaperTookOver bool

	// OwnPIDs are cgrun's own processes within the tree, such as a sandbox's init.
	// They get no stop signal, and the report does not list them as killed.
	OwnPIDs []int
	// Helpers are cgrun's own processes that must end with the tree, in or outside
	// its cgroup. They get the final KILL, and are waited for but not reaped.
	Helpers []*pidfd.Handle

	// StepsEnded is set if steps run within the tree. Each has a teardown of its own,
	// which has begun, and this reports whether those are over. Their processes get no
	// stop signal from this tree, and KILL only if their own teardowns are late.
	StepsEnded func() bool

	// Collect reaps the group leaders that have exited, without blocking.
	Collect func()
	// Changed fires when Collect has news that no SIGCHLD announces.
	Changed <-chan struct{}

	signalled signalledList
	// asked holds the PIDs that have had the stop signal through a pidfd of their own.
	asked    map[int]bool
	failures []string
	// cgroupChanged stands in for SIGCHLD where there is no Reaper.
	cgroupChanged <-chan struct{}
}

// Await reaps until done reports true or ctx ends, and returns done's last
// answer. It sleeps until a child changes. While poll reports true it also wakes
// by itself, because what done waits for may then come without a SIGCHLD.
func (t *Tree) Await(ctx context.Context, done, poll func() bool) bool {
	var childChanged <-chan struct{}
	if t.Reaper != nil {
		childChanged = t.Reaper.Wake()
	}
	for pause := firstPause; ; {
		t.reap()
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
		case <-childChanged:
		case <-t.cgroupChanged:
		case <-t.Changed:
		case <-tick:
			pause = min(2*pause, lastPause)
		}
	}
}

// Childless reports whether the tree can change without a SIGCHLD. While the
// tree's own subreaper has a child, the last process to go is a child of its.
// After that, only the kernel's lag or a stranger can keep a layer populated.
func (t *Tree) Childless() bool {
	if _, own := t.Reaper.(ownReaper); !own || t.ReaperTookOver {
		return true
	}
	populated, err := t.Reaper.Populated()
	return !populated || err != nil
}

// reaperIsEvidence reports whether the tree has its own subreaper, and has not lost it.
func (t *Tree) reaperIsEvidence() bool {
	if t.Reaper == nil || t.ReaperTookOver {
		return false
	}
	if _, own := t.Reaper.(ownReaper); own {
		return true
	}
	_, lost := t.Reaper.Populated()
	return lost == nil
}

func (t *Tree) reap() {
	if t.Collect != nil {
		t.Collect()
	}
	if reaper, own := t.Reaper.(ownReaper); own {
		_, err := reaper.Reap()
		t.noteFailure(err)
	}
}

func (t *Tree) allGroups() []pidfdgroup.Group { return slices.Concat(t.Groups, t.Carriers) }

// leftovers drops from pids cgrun's own processes, and the group leaders, whose
// end the report gives as a status.
func (t *Tree) leftovers(pids []int) []int {
	known := slices.Clone(t.OwnPIDs)
	for _, group := range t.allGroups() {
		known = append(known, group.PID)
	}
	return slices.DeleteFunc(slices.Clone(pids), func(pid int) bool { return slices.Contains(known, pid) })
}

func (t *Tree) livingLeaders() (pids []int) {
	for _, group := range t.allGroups() {
		if LeaderLives(t.Owner, group) {
			pids = append(pids, group.PID)
		}
	}
	return pids
}

func (t *Tree) members() []int {
	if t.Cgroup == nil {
		return nil
	}
	pids, err := t.Cgroup.PIDs()
	t.noteFailure(err)
	return pids
}

// membersBy is members, unless steps run within the tree. It then leaves the choice to list,
// which must leave out the subreapers that the steps have in a sandbox.
func (t *Tree) membersBy(list func(*scope.Cgroup) ([]int, error)) []int {
	if t.StepsEnded == nil || t.Cgroup == nil {
		return t.members()
	}
	pids, err := list(t.Cgroup)
	t.noteFailure(err)
	return pids
}

func (t *Tree) orphans() []int {
	if t.Reaper == nil {
		return nil
	}
	pids, err := t.Reaper.Orphans()
	t.noteFailure(err)
	return pids
}

// noteFailure keeps the first few different failures. It is no failure that a
// process has gone already.
func (t *Tree) noteFailure(err error) {
	const most = 8
	if err == nil || errors.Is(err, unix.ESRCH) || errors.Is(err, unix.ECHILD) {
		return
	}
	if text := err.Error(); len(t.failures) < most && !slices.Contains(t.failures, text) {
		t.failures = append(t.failures, text)
	}
}
