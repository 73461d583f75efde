package scope

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/manager"
)

// collectionWait is how long to wait for systemd to remove an empty unit by
// itself, before asking it to.
const collectionWait = 50 * time.Millisecond

// removeUnit returns once systemd has forgotten the scope's empty unit. It is
// enough to see the cgroup go: systemd forgets a unit right after it removes
// the cgroup, before it takes another request.
func (s *Scope) removeUnit(ctx context.Context) error {
	now, err := s.Root.state()
	if err != nil || now.removed {
		return err
	}
	if now.populated {
		return s.Root.failed("remove", "", unix.EBUSY)
	}
	// systemd watches cgroup.events, but the kernel may delay its notification by
	// 10 ms. Changing the file's modification time notifies systemd at once.
	_ = unix.UtimesNanoAt(s.Root.fd(), eventsFile, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Nsec: unix.UTIME_NOW}}, 0)
	collecting, cancel := context.WithTimeout(ctx, collectionWait)
	defer cancel()
	if s.Root.await(collecting, "removed", func(now state) bool { return now.removed }) == nil {
		return nil
	}
	ctx, cancel = context.WithTimeout(ctx, managerWait)
	defer cancel()
	err = s.placement.talk(ctx, func(conn *manager.Conn) error { return conn.Stop(ctx, s.InvocationID) })
	if err != nil && !s.Root.removed() {
		return fmt.Errorf("stop the empty unit %s: %w", s.placement.Unit, err)
	}
	// systemd tries only once, and leaves what it could not remove, such as cgroups
	// whose permissions were taken away. Removing them any sooner would race with
	// systemd's own attempt and make it fail.
	return s.Root.Remove()
}

// Settle clears away whatever a failed or interrupted Enrol left. Call it once
// the process that tried has exited. It leaves alone any other unit of the name.
func (p Placement) Settle(ctx context.Context) error {
	if p.Backend != Systemd {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, managerWait)
	defer cancel()
	return manager.Talk(ctx, p.plan.Socket, 0, func(conn *manager.Conn) error {
		for {
			unit, err := conn.Describe(ctx, p.Unit)
			if err != nil || unit == nil || !slices.Contains(unit.Documentation, p.plan.Mark) {
				return err
			}
			if unit.InvocationID != "" {
				return p.stopWhenEmpty(ctx, conn, unit)
			}
			if unit.Job == "/" {
				return nil
			}
			// The job may run before it is cancelled, so look at the unit again.
			conn.Cancel(ctx, unit.Job)
		}
	})
}

// stopWhenEmpty stops a unit once it is empty. systemd does not always do so
// itself: if the process died while being moved, the cgroup was never populated,
// and systemd waits for ever for it to become empty.
func (p *Placement) stopWhenEmpty(ctx context.Context, conn *manager.Conn, unit *manager.Scope) error {
	dir, shown := p.plan.Caller.Mount.directory(unit.ControlGroup)
	root, err := openCgroup(dir, unit.ControlGroup)
	defer func() { _ = root.Close() }()
	if err != nil || !shown || unit.ControlGroup == "" {
		return conn.Stop(ctx, unit.InvocationID)
	}
	if err := root.WaitEmpty(ctx); err != nil {
		return err
	}
	if err := conn.Stop(ctx, unit.InvocationID); err != nil {
		return err
	}
	return root.Remove()
}
