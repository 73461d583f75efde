package layout

import (
	"errors"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// Open opens a run's file for reading. Whoever owns the directory can put
// anything there, so it follows no link and does not wait for a FIFO's writer.
func (k Kind) Open(dir, id string) (*os.File, error) {
	return os.OpenFile(k.Path(dir, id), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
}

// Held reports whether one of a run's processes holds the lock on this marker.
// It takes no lock, and answers yes if it cannot tell.
func Held(marker *os.File) bool {
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	return unix.FcntlFlock(marker.Fd(), unix.F_OFD_GETLK, &lock) != nil || lock.Type != unix.F_UNLCK
}

// Unfinished reports whether a process lives that may yet store the run's final
// record. It answers yes if it cannot tell.
func Unfinished(dir, id string) bool {
	marker, err := Marker.Open(dir, id)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer marker.Close()
	return Held(marker)
}

// OpenFinal opens the run's final record. A provisional report becomes that once
// every process that could have replaced it is dead. The error wraps
// fs.ErrNotExist if the run has no final record, or none yet.
func OpenFinal(dir, id string) (*os.File, error) {
	record, err := Record.Open(dir, id)
	if !errors.Is(err, fs.ErrNotExist) {
		return record, err
	}
	provisional, _ := Provisional.Open(dir, id)
	final := provisional != nil && !Unfinished(dir, id)
	// The run may have stored its record, and released its marker, meanwhile.
	if record, err = Record.Open(dir, id); final && errors.Is(err, fs.ErrNotExist) {
		return provisional, nil
	}
	_ = provisional.Close()
	return record, err
}

// FinalIDs returns, sorted, the ids for which OpenFinal finds a record.
func FinalIDs(dir string) (ids []string, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if id, kind := Parse(entry.Name()); kind == Record || kind == Provisional && !Unfinished(dir, id) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), err
}
