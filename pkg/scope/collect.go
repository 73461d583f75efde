package scope

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/manager"
)

// noticeTime is how long systemd has to remove an empty unit unasked.
const noticeTime = 50 * time.Millisecond

func (s *Scope) removeUnit(ctx context.Context) error {
	// systemd collects a unit in the turn of its loop that removes the cgroup,
	// before it takes another request.
	now, err := s.Root.state()
	if err != nil || now.removed {
		return err
	}
	if now.populated {
		return s.Root.failed("remove", "", unix.EBUSY)
	}
	// It watches cgroup.events, of which the kernel may tell it 10 ms late. A new
	// modification time is the same event, at once.
	_ = unix.UtimesNanoAt(s.Root.fd(), eventsFile, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Nsec: unix.UTIME_NOW}}, 0)
	noticing, cancel := context.WithTimeout(ctx, noticeTime)
	defer cancel()
	if s.Root.await(noticing, "removed", func(now state) bool { return now.removed }) == nil {
		return nil
	}
	ctx, cancel = context.WithTimeout(ctx, managerWait)
	defer cancel()
	err = s.placement.talk(ctx, func(conn *manager.Conn) error { return conn.Stop(ctx, s.InvocationID) })
	if err != nil && !s.Root.removed() {
		return fmt.Errorf("stop the empty unit %s: %w", s.placement.Unit, err)
	}
	// systemd tries once, and leaves what it could not remove: cgroups whose
	// permissions were taken away, for one. Helping it sooner makes it fail.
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
				return p.discard(ctx, conn, unit)
			}
			if unit.Job == "/" {
				return nil
			}
			// It may start first, so look again.
			conn.Cancel(ctx, unit.Job)
		}
	})
}

// discard stops a unit once it is empty. If its process died while systemd was
// moving it, it never had one, and systemd waits for ever for it to leave.
func (p *Placement) discard(ctx context.Context, conn *manager.Conn, unit *manager.Scope) error {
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
