package scope

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/manager"
)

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
	// It notices by itself, but the kernel may tell it 10 ms late, so ask too.
	ctx, cancel := context.WithTimeout(ctx, managerWait)
	var watching sync.WaitGroup
	watching.Go(func() {
		if s.Root.await(ctx, "removed", func(now state) bool { return now.removed }) == nil {
			cancel()
		}
	})
	err = s.placement.talk(ctx, func(conn *manager.Conn) error { return conn.Stop(ctx, s.InvocationID) })
	cancel()
	watching.Wait()
	if err != nil && !s.Root.removed() {
		return fmt.Errorf("stop the empty unit %s: %w", s.placement.Unit, err)
	}
	// systemd tries once, and leaves what it could not remove: cgroups whose
	// permissions were taken away, for one. Helping it sooner makes it fail.
	return s.Root.Remove()
}

// Settle waits until systemd has collected whatever a failed Enrol left. Call
// it once the process that tried has exited. It changes nothing, and returns
// at once if the name belongs to a unit that has processes.
func (p Placement) Settle(ctx context.Context) error {
	if p.Backend != Systemd {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, managerWait)
	defer cancel()
	return manager.Talk(ctx, p.plan.Socket, 0, func(conn *manager.Conn) error {
		for ; ; time.Sleep(notifySpacing / 4) {
			cgroupPath, loaded, err := conn.ControlGroup(ctx, p.Unit)
			if err != nil || !loaded || cgroupPath == "" {
				return err
			}
			dir, _ := p.plan.Caller.Mount.directory(cgroupPath)
			if events, _ := os.ReadFile(filepath.Join(dir, eventsFile)); strings.Contains(string(events), "populated 1") {
				return nil
			}
		}
	})
}
