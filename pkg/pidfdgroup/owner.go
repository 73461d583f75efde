package pidfdgroup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/pidfd"
)

var (
	// ErrNotOwned means that a Group does not match an entry of the Owner.
	ErrNotOwned = errors.New("not an owned process group")
	// ErrUnsupported means that this host cannot signal a group by pidfd.
	ErrUnsupported = errors.New("cannot signal a process group through a pidfd")
)

// Owner holds the pidfds of any number of groups. The zero value is ready, and
// its methods are safe for concurrent use.
type Owner struct {
	// AllowUnsupported accepts groups on a host without group signals. Signal
	// and Populated then give ErrUnsupported; the leader can still be reached.
	AllowUnsupported bool

	mu      sync.Mutex
	entries map[Group]*entry
}

type entry struct {
	leader      *pidfd.Handle
	unsupported bool
	// gate is nil once released, and for an adopted group.
	gate   *gate
	anchor *anchor
}

// Start returns a group whose leader waits at the gate. On failure nothing has
// run and no process is left.
func (o *Owner) Start(c Command) (Group, error) {
	g, err := startGate(&c)
	if err != nil {
		return Group{}, err
	}
	uid := os.Getuid()
	if c.Credential != nil {
		uid = c.Credential.UID
	}
	group, err := describe(g.leader, g.pid)
	if err == nil && (group.Parent != os.Getpid() || group.UID != uid) {
		err = fmt.Errorf("%w: /proc does not describe the gate %d", ErrNotOwned, g.pid)
	}
	if err == nil {
		err = o.own(group, &entry{leader: g.leader, gate: g, anchor: g.anchor})
	}
	if err != nil {
		g.abort()
		return Group{}, err
	}
	return group, nil
}

// Adopt owns a group that another process started, through a copy of the pidfd
// that it exported. The leader must still be as group describes it.
func (o *Owner) Adopt(group Group, file *os.File) error {
	leader, err := pidfd.FromFile(file)
	if err != nil {
		return err
	}
	if err := o.own(group, &entry{leader: leader}); err != nil {
		_ = leader.Close()
		return err
	}
	return nil
}

// own reads the identity again, makes a real probe, and records the entry.
func (o *Owner) own(group Group, e *entry) error {
	seen, err := identify(e.leader, group.PID)
	if err != nil {
		return err
	}
	if seen != group {
		return fmt.Errorf("%w: expected %+v, found %+v", ErrNotOwned, group, seen)
	}
	if err := e.leader.SignalGroup(0); err != nil {
		if errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("%w: its leader is gone", ErrNotOwned)
		}
		if !o.AllowUnsupported {
			return fmt.Errorf("%w: %w", ErrUnsupported, err)
		}
		e.unsupported = true
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.entries[group] != nil {
		return fmt.Errorf("group %d is owned already", group.PID)
	}
	if o.entries == nil {
		o.entries = map[Group]*entry{}
	}
	o.entries[group] = e
	return nil
}

// use runs op on the entry that matches group in every field.
func (o *Owner) use(group Group, op func(*entry) error) error {
	o.mu.Lock()
	e := o.entries[group]
	o.mu.Unlock()
	err := ErrNotOwned
	if e != nil {
		err = op(e)
	}
	if err != nil {
		return fmt.Errorf("group %d: %w", group.PID, err)
	}
	return nil
}

// Release lets the leader run its command, and returns once it does. The error
// is an *ExecError if it could not, and ctx's if the exec is still under way.
func (o *Owner) Release(ctx context.Context, group Group) error {
	var g *gate
	err := o.use(group, func(e *entry) error {
		// A leader that could not be stopped must not start.
		if _, err := e.leader.Exited(); err != nil {
			return err
		}
		o.mu.Lock()
		defer o.mu.Unlock()
		if g, e.gate = e.gate, nil; g == nil {
			return errors.New("it does not wait at a gate of this owner")
		}
		return nil
	})
	if err != nil {
		return err
	}
	return g.release(ctx)
}

// Signal signals every member that this process may signal. An empty group is
// no error.
func (o *Owner) Signal(group Group, sig syscall.Signal) error {
	return o.use(group, func(e *entry) error { return unlessGone(e.signalGroup(sig)) })
}

// SignalLeader signals the leader alone. One that is gone is no error.
func (o *Owner) SignalLeader(group Group, sig syscall.Signal) error {
	return o.use(group, func(e *entry) error { return unlessGone(e.leader.Signal(sig)) })
}

// Populated reports whether the group has a member, a zombie included. Only
// the kernel's ESRCH counts as empty.
func (o *Owner) Populated(group Group) (bool, error) {
	populated := true
	err := o.use(group, func(e *entry) error {
		err := e.signalGroup(0)
		populated = !errors.Is(err, unix.ESRCH)
		if errors.Is(err, unix.EPERM) {
			return nil
		}
		return unlessGone(err)
	})
	return populated, err
}

func (e *entry) signalGroup(sig syscall.Signal) error {
	if e.unsupported {
		return ErrUnsupported
	}
	return e.leader.SignalGroup(sig)
}

func unlessGone(err error) error {
	if errors.Is(err, unix.ESRCH) {
		return nil
	}
	return err
}

// Wait returns once the leader has exited, without reaping it.
func (o *Owner) Wait(ctx context.Context, group Group) error {
	return o.use(group, func(e *entry) error { return e.leader.Wait(ctx) })
}

// Reap collects the leader of a group that this process started, if it has
// exited. It never blocks, and gives the status once.
func (o *Owner) Reap(group Group) (status syscall.WaitStatus, exited bool, err error) {
	err = o.use(group, func(e *entry) (err error) {
		status, exited, err = e.leader.Reap()
		return err
	})
	return status, exited, err
}

// Stopped reports, once for each stop, that a signal stopped the leader of a
// group that this process started.
func (o *Owner) Stopped(group Group) (stopped bool) {
	_ = o.use(group, func(e *entry) error {
		stopped = e.leader.Stopped()
		return nil
	})
	return stopped
}

// Export returns a copy of the leader's pidfd, for another Owner to adopt.
func (o *Owner) Export(group Group) (file *os.File, err error) {
	err = o.use(group, func(e *entry) (err error) {
		file, err = e.leader.File()
		return err
	})
	return file, err
}

// Close gives up every group. Gates that were never released are killed and
// reaped; running groups are not signalled.
func (o *Owner) Close() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	var errs []error
	for _, e := range o.entries {
		if e.gate != nil {
			e.gate.abort()
		} else {
			errs = append(errs, e.leader.Close())
		}
		errs = append(errs, e.anchor.dismiss(ctx))
	}
	o.entries = nil
	return errors.Join(errs...)
}
