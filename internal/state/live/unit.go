package live

import (
	"hash/fnv"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/state/layout"
)

// A UnitLock keeps a unit name from being used twice. A scope does that only within
// one manager or one parent cgroup, and a run may have no scope.
//
// All of a user's names share one empty file, in which each name has the byte
// that its hash points to. The kernel drops a lock when the last process that has
// File dies, so nothing is ever left to clear. The zero value locks nothing.
type UnitLock struct{ File *os.File }

// OpenUnitLock opens the caller's file of locks, and takes none yet.
func OpenUnitLock() (UnitLock, error) {
	dir, err := layout.MakeRuntimeDir()
	if err != nil {
		return UnitLock{}, err
	}
	file, err := os.OpenFile(filepath.Join(dir, layout.UnitLocks), os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err == nil {
		// systemd-tmpfiles spares an old file in /tmp that has this kind of lock.
		_ = unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB)
	}
	return UnitLock{file}, err
}

// Take locks the name, or returns ErrInUse. Any number of runs can hold it if
// they all ask to share it.
func (l UnitLock) Take(unit string, shared bool) error {
	if l.File == nil {
		return nil
	}
	lock := lockOf(unit)
	if shared {
		lock.Type = unix.F_RDLCK
	}
	return setLock(l.File, lock)
}

// lockOf returns an exclusive lock on the name's byte.
func lockOf(unit string) unix.Flock_t {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(unit))
	return unix.Flock_t{Type: unix.F_WRLCK, Start: int64(hash.Sum64() >> 1), Len: 1}
}

// Release frees the name, although processes may still have File.
func (l UnitLock) Release() {
	if l.File != nil {
		_ = setLock(l.File, unix.Flock_t{Type: unix.F_UNLCK})
	}
}
