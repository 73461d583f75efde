package live

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Whoever is responsible for a scope holds a lock on its cgroup.kill: first the
// controller and the supervisor together, and after them a caller who clears an
// abandoned scope away. Only the scope's owner and root can open that file, and
// the kernel drops the lock when its last holder exits.

func openKill(scope *os.File) (int, error) {
	return unix.Openat(int(scope.Fd()), "cgroup.kill", unix.O_WRONLY|unix.O_CLOEXEC, 0)
}

// Vanished reports whether err is what a removed cgroup gives.
func Vanished(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV) }

// Held reports whether the lock of the scope with that directory is held, or may
// be. It takes no lock.
func Held(scope *os.File) bool {
	lock, err := OpenLock(scope)
	if err != nil {
		return !Vanished(err)
	}
	defer lock.Close()
	return lock.Held()
}

// Lock is a view of a scope's lock that still works once the scope is removed.
type Lock struct{ fd int }

// OpenLock opens the lock of the scope with that directory, without taking it.
func OpenLock(scope *os.File) (*Lock, error) {
	fd, err := openKill(scope)
	if err != nil {
		return nil, err
	}
	return &Lock{fd}, nil
}

// Held reports whether the lock is held, or may be.
func (l *Lock) Held() bool {
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(uintptr(l.fd), unix.F_OFD_GETLK, &lock) != nil || lock.Type != unix.F_UNLCK
}

// Close releases the descriptor.
func (l *Lock) Close() { _ = unix.Close(l.fd) }

// Claim elects one of several callers to be responsible for the scope, until release.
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
