package live

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Whoever answers for a scope holds a lock on its cgroup.kill: the controller
// and the supervisor together, and after them the caller who clears it away.
// Only the scope's owner and root can open that file, and the kernel drops the
// lock with its last holder.

func openKill(scope *os.File) (int, error) {
	return unix.Openat(int(scope.Fd()), "cgroup.kill", unix.O_WRONLY|unix.O_CLOEXEC, 0)
}

// Vanished reports whether err is what a removed cgroup gives.
func Vanished(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV) }

// Held reports whether anyone may answer for the scope of that directory. It
// takes no lock.
func Held(scope *os.File) bool {
	fd, err := openKill(scope)
	if err != nil {
		return !Vanished(err)
	}
	defer unix.Close(fd)
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, &lock) != nil || lock.Type != unix.F_UNLCK
}

// Claim elects one of several callers to answer for the scope, until release.
func Claim(scope *os.File) (release func(), first bool, err error) {
	fd, err := openKill(scope)
	if Vanished(err) {
		return func() {}, false, nil
	}
	if err != nil {
		return nil, false, &os.PathError{Op: "open", Path: "cgroup.kill", Err: err}
	}
	err = unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	return func() { _ = unix.Close(fd) }, err == nil, nil
}
