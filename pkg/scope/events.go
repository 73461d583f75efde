package scope

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// state is what cgroup.events says.
type state struct{ populated, frozen, removed bool }

func (c *Cgroup) state() (state, error) {
	text, err := c.readEvents()
	// ENOENT alone does not prove removal, since the root cgroup lacks the file.
	if errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ENOENT) && c.removed() {
		return state{removed: true}, nil
	}
	if err != nil {
		return state{}, err
	}
	populated := counter(text, "populated")
	if populated == nil {
		return state{}, fmt.Errorf("%s of %s reads %q", eventsFile, c.path, text)
	}
	return state{populated: *populated != 0, frozen: strings.Contains(text, "frozen 1")}, nil
}

func (c *Cgroup) readEvents() (string, error) {
	if c.events == nil {
		return c.read(eventsFile)
	}
	var text [256]byte
	n, err := c.events.ReadAt(text[:], 0)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return string(text[:n]), err
}

// Populated reports whether a live process is in the cgroup or below it.
// Zombies do not count. With an error the answer is unknown, not false.
func (c *Cgroup) Populated() (bool, error) {
	now, err := c.state()
	return now.populated, err
}

// Frozen reports whether a freeze of the cgroup, or of an ancestor, is complete.
func (c *Cgroup) Frozen() (bool, error) {
	now, err := c.state()
	return now.frozen, err
}

// WaitEmpty returns once the cgroup is unpopulated or removed, or ctx ends.
// It looks again at least ten times a second; Watch does not.
func (c *Cgroup) WaitEmpty(ctx context.Context) error {
	return c.await(ctx, "empty", func(now state) bool { return !now.populated })
}

const (
	// notifySpacing is how long the kernel may hold back a notification that
	// follows another. Removing the cgroup cancels one that is held back.
	notifySpacing = 12 * time.Millisecond
	longestPause  = 100 * time.Millisecond
)

// await waits for a state by notification, and also rereads it: often while a
// notification may be held back, and seldom afterwards.
func (c *Cgroup) await(ctx context.Context, what string, reached func(state) bool) error {
	// Most changes take microseconds, but Go's timers take at least a millisecond,
	// so begin with a few short sleeps.
	for pause := 25 * time.Microsecond; pause < time.Millisecond && ctx.Err() == nil; pause *= 2 {
		if now, err := c.state(); err != nil || reached(now) {
			return err
		}
		nap := unix.NsecToTimespec(int64(pause))
		_ = unix.Nanosleep(&nap, nil)
	}
	watching, stop := context.WithCancel(ctx)
	defer stop()
	changed := c.Watch(watching)
	for notified := time.Now(); ; {
		if now, err := c.state(); err != nil || reached(now) {
			return err
		}
		if ctx.Err() != nil {
			return fmt.Errorf("wait for %s to be %s: %w", c.path, what, ctx.Err())
		}
		pause := time.Millisecond
		if quiet := time.Since(notified); quiet > notifySpacing {
			pause = min(quiet, longestPause)
		}
		select {
		case <-changed:
			notified = time.Now()
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// Watch ticks once at the start and then after each change of Populated or
// Frozen, until ctx ends. Ticks may merge or be spurious, and come up to 10 ms
// late; the channel is never closed. It costs no timer and no thread.
//
// The last change before a cgroup is removed may go unreported, so a caller
// that does not itself keep the cgroup in being needs WaitEmpty.
func (c *Cgroup) Watch(ctx context.Context) <-chan struct{} {
	ticks := make(chan struct{}, 1)
	tick := func() {
		select {
		case ticks <- struct{}{}:
		default:
		}
	}
	events, err := c.pollable(eventsFile)
	go func() {
		if err == nil {
			follow(ctx, events, tick)
		}
		// If the file cannot be watched, as when descriptors run out, poll instead.
		for ctx.Err() == nil {
			tick()
			time.Sleep(longestPause)
		}
	}()
	return ticks
}

// follow calls tick at each notification, and closes events. The file is always
// readable, but Go's poller is edge-triggered, and a notification is an edge.
func follow(ctx context.Context, events *os.File, tick func()) {
	defer func() { _ = events.Close() }()
	defer context.AfterFunc(ctx, func() { _ = events.Close() })()
	if raw, err := events.SyscallConn(); err == nil {
		_ = raw.Read(func(uintptr) bool { tick(); return false })
	}
}

func (c *Cgroup) pollable(name string) (*os.File, error) {
	fd, err := c.open(name, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}
