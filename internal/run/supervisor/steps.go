package supervisor

import (
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/channel"
	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/internal/run/spawner"
	"github.com/cgrun/cgrun/internal/run/teardown"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

// steps is what the supervisor knows of a run's steps. They are the controller's to hold and
// to tear down. The supervisor only forks them, or has the sandbox's init do so, and keeps
// their processes apart from the main command's leftovers.
type steps struct {
	// socket brings the socket for the controller's orders, before the first step.
	socket chan *os.File
	// used is set from then on, and ended once the controller has torn the steps down.
	used, ended atomic.Bool
	// sidecarsEnded is ended for the steps that are sidecars, which come later.
	sidecarsEnded atomic.Bool

	// mu is held during each fork.
	mu     sync.Mutex
	closed bool
	// subreapers has the PID of each one that this process has forked. Those that have been
	// reaped are dropped when it grows to pruneAt.
	subreapers map[int]bool
	pruneAt    int
}

// takeStepSocket is called when the controller is about to order the first step.
func (s *supervisor) takeStepSocket(socket *os.File) {
	if s.steps.used.Swap(true) {
		_ = socket.Close()
		return
	}
	s.steps.socket <- socket
	s.wake()
}

// serveSteps forks the steps as children of this process, until the teardown begins.
func (d *direct) serveSteps(socket *os.File) {
	spawner.Serve(socket, d.stepTemplate, func(fork func() int) {
		d.steps.mu.Lock()
		defer d.steps.mu.Unlock()
		if d.steps.closed {
			return
		}
		if len(d.steps.subreapers) >= d.steps.pruneAt {
			d.steps.prune()
		}
		// After an error there is no fork, which the controller finds from the closed socket.
		_ = d.asParent(func() { d.steps.subreapers[fork()] = true })
	})
}

func (s *steps) prune() {
	living := map[int]bool{}
	for pid := range s.subreapers {
		if _, err := pidfd.Peek(pid); err == nil {
			living[pid] = true
		}
	}
	s.subreapers, s.pruneAt = living, 2*len(living)+16
}

// livingSubreapers returns the PIDs of the subreapers that this process has yet to reap.
func (s *steps) livingSubreapers() []int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.prune()
	return slices.Collect(maps.Keys(s.subreapers))
}

// newStepTemplate returns what a step has in common with the main command. By the time of
// a step this process is the command's user, who could not choose a negative nice value
// without a limit that allows it.
func newStepTemplate(main pidfdgroup.Command) pidfdgroup.Command {
	template := pidfdgroup.Command{Nice: main.Nice, Signals: main.Signals, Rlimits: maps.Clone(main.Rlimits)}
	var usual unix.Rlimit
	if main.Credential != nil && main.Nice != nil && *main.Nice < 0 && unix.Getrlimit(unix.RLIMIT_NICE, &usual) == nil {
		needed := uint64(20 - *main.Nice)
		if unix.Setrlimit(unix.RLIMIT_NICE, &unix.Rlimit{Cur: max(usual.Cur, needed), Max: max(usual.Max, needed)}) == nil {
			if _, chosen := template.Rlimits[unix.RLIMIT_NICE]; !chosen {
				template.Rlimits[unix.RLIMIT_NICE] = usual
			}
		}
	}
	return template
}

// leaveStepsToController ends the forking of steps, and keeps the teardown from treating their
// processes as the main command's leftovers. If the controller is lost, they are just that.
func (s *supervisor) leaveStepsToController() {
	s.steps.mu.Lock()
	s.steps.closed = true
	s.steps.mu.Unlock()
	if !s.steps.used.Load() {
		return
	}
	s.tree.OwnPIDs = append(s.tree.OwnPIDs, s.steps.livingSubreapers()...)
	if !channel.IsClosed(s.controllerLost) {
		s.tree.StepsEnded = func() bool { return s.steps.ended.Load() || channel.IsClosed(s.controllerLost) }
	}
}

// onlyStepsLeft reports whether nothing is left of the run but for its steps. A sandbox
// without a cgroup hides its processes, so there it is never known.
func (s *supervisor) onlyStepsLeft() bool {
	if !s.steps.used.Load() || s.scope == nil && s.plan.Sandbox != nil {
		return false
	}
	if !teardown.GroupsVacant(teardown.ProbeGroups(&s.owner, s.tree.Groups)) {
		return false
	}
	if s.scope != nil {
		if pids, err := s.scope.Payload.PIDsOutsideSteps(); len(pids) > 0 || err != nil {
			return false
		}
	}
	orphans, err := s.reaper.Orphans()
	subreapers := s.steps.livingSubreapers()
	return err == nil && !slices.ContainsFunc(orphans, func(pid int) bool { return !slices.Contains(subreapers, pid) })
}
