// Package reap makes this process a subreaper: every descendant whose parent
// dies becomes its child, an orphan, in whichever group or cgroup it is. Once it
// has no child left, it has no descendant either, but for one that entered a PID
// namespace made elsewhere: the kernel gives that to the namespace's own init.
//
// Call Start, then Reap whenever Wake fires, or leave that to Run. Each orphan
// is signalled through a pidfd of its own, which the kernel has just confirmed
// to be a child's.
//
// Children that were there before Start are never touched, nor are those given
// to Spare. The kernel does not say whether a child was started or adopted, so
// any other new child counts as an orphan, one of os/exec included. The flag
// belongs to the whole process: have one Reaper at a time, used by one
// goroutine.
//
// Children are listed from /proc, which must belong to this PID namespace. With
// hidepid, one that runs as another user is not listed.
package reap

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/internal/linux/proc"
)

const (
	// batch bounds one Reap, so that a fork storm cannot keep its caller from a
	// deadline.
	batch = 1024
	// walkBudget is how long one Reap asks the kernel for the next zombie. Each
	// answer walks past all the older children that live, so among thousands one
	// listing of /proc is cheaper.
	walkBudget = 4 * time.Millisecond
	// sparedPatience is how long Run leaves a spared zombie to its owner before
	// it lists /proc to look behind it.
	sparedPatience = 100 * time.Millisecond
)

// Reaper adopts and reaps this process's orphans.
type Reaper struct {
	// Reaped, if set, is told of each orphan that Reap collects.
	Reaped func(pid int, name string, status syscall.WaitStatus)

	previous int32
	waker    *waker
	// earlier are the children from before Start; spared are later ones that
	// someone else reaps.
	earlier, spared children
}

// Start sets the subreaper flag, and remembers how it was.
func Start() (*Reaper, error) {
	r := &Reaper{earlier: children{}, spared: children{}}
	_, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_GET_CHILD_SUBREAPER, uintptr(unsafe.Pointer(&r.previous)), 0)
	if errno != 0 {
		return nil, os.NewSyscallError("prctl PR_GET_CHILD_SUBREAPER", errno)
	}
	r.waker = newWaker()
	err := r.eachChild(func(pid int, _ bool) error { return r.earlier.hold(pid) })
	if err == nil {
		err = setFlag(1)
	}
	if err != nil {
		r.waker.stop()
		r.earlier.close()
		return nil, err
	}
	return r, nil
}

func setFlag(value int32) error {
	return os.NewSyscallError("prctl PR_SET_CHILD_SUBREAPER", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, uintptr(value), 0, 0, 0))
}

// Close restores the flag. Orphans that are still alive remain children.
func (r *Reaper) Close() error {
	r.waker.stop()
	r.earlier.close()
	r.spared.close()
	return setFlag(r.previous)
}

// Spare leaves a child that the caller has just started, and not reaped, for
// the caller to signal and reap. It still counts for Populated.
func (r *Reaper) Spare(pid int) error { return r.spared.hold(pid) }

// Wake fires when some child has exited, stopped or continued. Among thousands
// of children it may be up to 100 ms late, so that one Reap takes many.
func (r *Reaper) Wake() <-chan struct{} { return r.waker.wake }

// Run reaps orphans as they die, until ctx ends or reaping fails.
func (r *Reaper) Run(ctx context.Context) error {
	for {
		if _, err := r.Reap(); err != nil {
			return err
		}
		select {
		case <-r.Wake():
			r.yieldToOwner(ctx)
		case <-ctx.Done():
			_, err := r.Reap()
			return err
		}
	}
}

func (r *Reaper) yieldToOwner(ctx context.Context) {
	if pid, _, _ := r.nextZombie(); r.spared.has(pid) {
		select {
		case <-time.After(sparedPatience):
		case <-ctx.Done():
		}
	}
}

// Reap collects orphans that have died, and counts them. It never blocks; if it
// leaves some for later, Wake fires again.
func (r *Reaper) Reap() (int, error) {
	var walked time.Duration
	for count := range batch {
		pid, took, err := r.nextZombie()
		if pid == 0 {
			return count, unlessNoChild(err)
		}
		// The kernel offers another's zombie until its owner takes it, and hides
		// those behind it.
		if walked += took; walked > walkBudget || !r.isOrphan(pid) {
			more, err := r.reapListed()
			return count + more, err
		}
		if err := r.reapOne(pid); err != nil {
			return count, err
		}
	}
	r.waker.wakeNow()
	return batch, nil
}

// nextZombie is pidfd.PeekAny, and how long that took.
func (r *Reaper) nextZombie() (pid int, took time.Duration, err error) {
	start := time.Now()
	pid, err = pidfd.PeekAny()
	return pid, r.waker.pauseAfterSearch(start), err
}

func (r *Reaper) reapListed() (count int, err error) {
	err = r.eachChild(func(pid int, exited bool) error {
		if !exited || !r.isOrphan(pid) {
			return nil
		}
		count++
		return r.reapOne(pid)
	})
	return count, err
}

func (r *Reaper) reapOne(pid int) error {
	var name string
	if r.Reaped != nil {
		name = proc.Name(pid)
	}
	status, reaped, err := pidfd.ReapChild(pid)
	if reaped && r.Reaped != nil {
		r.Reaped(pid, name, status)
	}
	return unlessNoChild(err)
}

func (r *Reaper) isOrphan(pid int) bool { return !r.earlier.has(pid) && !r.spared.has(pid) }

// Orphans lists the living orphans. It reads all of /proc, since not every
// kernel lists a process's children.
func (r *Reaper) Orphans() (pids []int, err error) {
	err = r.eachChild(func(pid int, exited bool) error {
		if !exited && r.isOrphan(pid) {
			pids = append(pids, pid)
		}
		return nil
	})
	return pids, err
}

// Signal sends the signals, in order, to the orphan with this number. If the
// number is not an orphan's, it sends nothing and gives ECHILD or ESRCH.
func (r *Reaper) Signal(pid int, sigs ...syscall.Signal) error {
	if !r.isOrphan(pid) {
		return unix.ECHILD
	}
	orphan, err := openChild(pid)
	if err != nil {
		return err
	}
	defer orphan.Close()
	for _, sig := range sigs {
		if err := orphan.Signal(sig); err != nil {
			return err
		}
	}
	return nil
}

// Populated reports whether any child from after Start is left, zombies
// included. Where there was none before, only the kernel's ECHILD says no.
func (r *Reaper) Populated() (populated bool, err error) {
	if _, _, err := r.nextZombie(); err != nil || len(r.earlier) == 0 {
		return !errors.Is(err, unix.ECHILD), unlessNoChild(err)
	}
	err = r.eachChild(func(pid int, _ bool) error {
		populated = populated || !r.earlier.has(pid)
		return nil
	})
	return populated || err != nil, err
}

// eachChild visits every child, whatever the errors.
func (r *Reaper) eachChild(visit func(pid int, exited bool) error) error {
	if _, _, err := r.nextZombie(); err != nil {
		return unlessNoChild(err)
	}
	// The numbers of another namespace would leave children out.
	if err := proc.Check(); err != nil {
		return err
	}
	start := time.Now()
	pids, err := proc.PIDs()
	r.waker.pauseAfterSearch(start)
	errs := []error{err}
	for _, pid := range pids {
		if exited, err := pidfd.Peek(pid); err == nil {
			errs = append(errs, visit(pid, exited))
		}
	}
	return errors.Join(errs...)
}

func unlessNoChild(err error) error {
	if errors.Is(err, unix.ECHILD) || errors.Is(err, unix.ESRCH) {
		return nil
	}
	return err
}
