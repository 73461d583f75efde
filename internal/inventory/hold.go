package inventory

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/pkg/scope"
)

// Whoever answers for a scope holds a lock on its cgroup.kill: the controller
// and the supervisor together, and after them the caller who clears it away.
// Only the scope's owner and root can open that file, and the kernel drops the
// lock with its last holder.

func openKill(c *scope.Cgroup) (int, error) {
	return unix.Openat(int(c.Dir().Fd()), "cgroup.kill", unix.O_WRONLY|unix.O_CLOEXEC, 0)
}

// held reports whether anyone may answer for the scope. It takes no lock.
func held(c *scope.Cgroup) bool {
	fd, err := openKill(c)
	if err != nil {
		return !vanished(err)
	}
	defer unix.Close(fd)
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, &lock) != nil || lock.Type != unix.F_UNLCK
}

// claim elects one of several callers to signal a scope and record its end.
// A caller inside the scope is refused.
func (r Run) claim(c *scope.Cgroup) (release func(), first bool, err error) {
	if err := checkOutside(r, c); err != nil {
		return nil, false, err
	}
	fd, err := openKill(c)
	if vanished(err) {
		return func() {}, false, nil
	}
	if err != nil {
		return nil, false, fmt.Errorf("cannot stop %s: open its cgroup.kill: %w", c.Path(), err)
	}
	err = unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	return func() { _ = unix.Close(fd) }, err == nil, nil
}
