package inventory

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/manager"
	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/pkg/scope"
)

// settleWait is how long a controller or systemd is given to remove a scope that
// has emptied.
const settleWait = 2 * time.Second

// open returns the cgroup that r was read from, never a later one of the same name.
func (r Run) open() (*scope.Cgroup, error) {
	switch {
	case r.State == starting:
		return nil, fmt.Errorf("%s is still starting; try again", r.ID)
	case r.dir == "" && r.State == Running:
		return nil, fmt.Errorf(`%s has no cgroup to act on; "cgrun stop %[1]s" ends it`, r.ID)
	case r.markerDir != "" && r.launched() && r.Backend == "":
		return nil, fmt.Errorf("%s has no cgroup to act on, and left no record, so its command may still run", r.ID)
	case r.gone():
		return nil, r.ended()
	}
	c, err := scope.Open(r.dir)
	if err != nil {
		if r.gone() {
			return nil, r.ended()
		}
		return nil, err
	}
	var stat unix.Stat_t
	if unix.Fstat(int(c.Dir().Fd()), &stat) != nil || stat.Ino != r.inode {
		_ = c.Close()
		return nil, r.ended()
	}
	return c, nil
}

func (r Run) ended() error { return fmt.Errorf("%s: %w", r.ID, ErrEnded) }

// gone reports whether r's cgroup has been removed, or r never had one.
func (r Run) gone() bool {
	var stat unix.Stat_t
	err := unix.Stat(r.dir, &stat)
	return live.Vanished(err) || err == nil && stat.Ino != r.inode
}

// awaitRemoval reports whether r's cgroup was removed within patience.
func (r Run) awaitRemoval(ctx context.Context, patience time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return poll(ctx, r.gone)
}

// poll calls done at growing intervals, until it reports true or ctx ends. It is
// for changes that no event announces.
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

// systemdWait is how long to leave an empty scope to systemd, if that is the
// init. To remove it first would cancel the kernel's notice that it is empty,
// and leave the unit active for ever.
func systemdWait() time.Duration {
	if !manager.IsInit() {
		return 0
	}
	return settleWait
}

// removalWait is systemdWait, or nothing if r's scope is known not to be a unit.
func (r Run) removalWait() time.Duration {
	if r.Backend == string(scope.Direct) {
		return 0
	}
	return systemdWait()
}

// removeEmpty removes r's empty cgroup c, unless systemd does so within patience.
func (r Run) removeEmpty(ctx context.Context, c *scope.Cgroup, patience time.Duration) error {
	if r.awaitRemoval(ctx, patience) {
		return nil
	}
	return c.Remove()
}

// checkOutside refuses to freeze or kill a cgroup that the caller is in, since
// the caller could not finish the job.
func (r Run) checkOutside(c *scope.Cgroup) error {
	if pids, _ := c.PIDs(); slices.Contains(pids, os.Getpid()) {
		return fmt.Errorf("this process is inside %s; do it from outside", r.Unit)
	}
	return nil
}
