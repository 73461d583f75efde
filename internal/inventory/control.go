package inventory

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/pkg/scope"
)

// killWait bounds the wait for killed or frozen processes to be so.
const killWait = 10 * time.Second

// open returns the very cgroup that r was read from.
func (r Run) open() (*scope.Cgroup, error) {
	if r.dir == "" && r.State == Running {
		return nil, fmt.Errorf("%s has no cgroup to act on", r.ID)
	}
	ended := fmt.Errorf("%s: %w", r.ID, ErrEnded)
	if r.gone() {
		return nil, ended
	}
	c, err := scope.Open(r.dir)
	if err != nil {
		if r.gone() {
			return nil, ended
		}
		return nil, err
	}
	var stat unix.Stat_t
	if unix.Fstat(int(c.Dir().Fd()), &stat) != nil || stat.Ino != r.inode {
		_ = c.Close()
		return nil, ended
	}
	return c, nil
}

// gone reports whether r's cgroup has been removed, or r never had one.
func (r Run) gone() bool {
	var stat unix.Stat_t
	err := unix.Stat(r.dir, &stat)
	return live.Vanished(err) || err == nil && stat.Ino != r.inode
}

// awaitRemoval reports whether r's cgroup went in time.
func (r Run) awaitRemoval(ctx context.Context, patience time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return poll(ctx, r.gone)
}

// poll looks, at growing intervals, for a change that nothing announces.
func poll(ctx context.Context, done func() bool) bool {
	for pause := time.Millisecond; !done(); pause = min(2*pause, 100*time.Millisecond) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return done()
		}
	}
	return true
}

// withPayload acts on the part of r's scope that is not cgrun's own.
func (r Run) withPayload(act func(*scope.Cgroup) error) error {
	c, err := r.open()
	if err != nil {
		return err
	}
	defer c.Close()
	if !r.supervised() {
		return act(c)
	}
	payload, err := c.Child(payloadName)
	if live.Vanished(err) {
		return fmt.Errorf("%s: %w", r.ID, ErrEnded)
	}
	if err != nil {
		return err
	}
	defer payload.Close()
	return act(payload)
}

// checkOutside refuses what would take the caller along before it was done.
func checkOutside(r Run, c *scope.Cgroup) error {
	if pids, _ := c.PIDs(); slices.Contains(pids, os.Getpid()) {
		return fmt.Errorf("this process is inside %s; do it from outside", r.Unit)
	}
	return nil
}

// Freeze suspends every process of the run, and returns once all are. The
// supervisor stays awake, so deadlines keep running.
func (r Run) Freeze(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, killWait)
	defer cancel()
	return r.withPayload(func(c *scope.Cgroup) error {
		if err := checkOutside(r, c); err != nil {
			return err
		}
		return c.Freeze(ctx)
	})
}

// Thaw undoes every freeze in the run's scope, whoever made it.
func (r Run) Thaw() error {
	c, err := r.open()
	if err != nil {
		return err
	}
	defer c.Close()
	if err := c.Thaw(); err != nil {
		return err
	}
	if frozen, _ := c.Frozen(); frozen {
		return fmt.Errorf("%s stays frozen, because a cgroup above it is", r.Unit)
	}
	return nil
}

// Send sends sig to every process of the run but cgrun's own. For SIGKILL it
// returns once they are gone; a supervisor then ends the run as it always does.
func (r Run) Send(ctx context.Context, sig syscall.Signal) error {
	return r.withPayload(func(c *scope.Cgroup) error {
		if sig == syscall.SIGKILL {
			return kill(ctx, c)
		}
		pids, err := c.PIDs()
		_, failure := c.Signal(pids, sig)
		return errors.Join(err, failure)
	})
}

// kill repeats cgroup.kill, which on some kernels a racing fork survives.
func kill(ctx context.Context, c *scope.Cgroup) error {
	ctx, cancel := context.WithTimeout(ctx, killWait)
	defer cancel()
	for {
		if err := c.Kill(); err != nil {
			return err
		}
		if err := waitEmpty(ctx, c, 100*time.Millisecond); err == nil || ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
}

func waitEmpty(ctx context.Context, c *scope.Cgroup, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return c.WaitEmpty(ctx)
}
