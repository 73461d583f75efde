package live

import (
	"errors"

	"golang.org/x/sys/unix"
)

// TakeTurn reports whether the caller may now start a run with the unit name. That is so
// if no run has the name, and nobody else has a turn. A turn lasts until Release, or
// until File is closed, so no two callers who take turns are ever refused the name for
// each other's sake. It does not lock the name itself, which is the run's to take.
func (l UnitLock) TakeTurn(unit string) (bool, error) {
	// No unit's name has a space.
	switch err := l.Take("turn "+unit, false); {
	case errors.Is(err, ErrInUse):
		return false, nil
	case err != nil:
		return false, err
	}
	lock := lockOf(unit)
	err := unix.FcntlFlock(l.File.Fd(), unix.F_OFD_GETLK, &lock)
	return err == nil && lock.Type == unix.F_UNLCK, err
}
