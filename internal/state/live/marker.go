package live

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/state/layout"
	"github.com/cgrun/cgrun/internal/state/runid"
)

// ErrInUse means that a live run has that id or that unit name.
var ErrInUse = errors.New("a live run has that name")

// A Marker is a locked file that stands for a run from before its launch until
// its final record is stored. It holds a Note on each line; the last one counts.
//
// The lock belongs to the open file, so it lasts until every process that was
// given File has died. A marker that nobody holds is that of a run which ended
// without storing a record. The zero value is no marker, and its methods do nothing.
type Marker struct {
	File *os.File
	Path string
}

// Mark makes a run's marker in dir, and dir too if need be.
func Mark(dir string, note Note) (Marker, error) {
	if err := runid.Check(note.ID); err != nil {
		return Marker{}, err
	}
	const flags = os.O_WRONLY | os.O_CREATE | os.O_APPEND | unix.O_NOFOLLOW | unix.O_NONBLOCK
	path := layout.Marker.Path(dir, note.ID)
	file, err := os.OpenFile(path, flags, 0o600)
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(dir, 0o700); err == nil {
			file, err = os.OpenFile(path, flags, 0o600)
		}
	}
	if err != nil {
		return Marker{}, err
	}
	// The lock comes before the note. Readers ignore an empty marker, so they
	// never take a new run for one that has died.
	err = setLock(file, unix.Flock_t{Type: unix.F_WRLCK})
	if errors.Is(err, ErrInUse) {
		_ = file.Close()
		return Marker{}, err
	}
	// A Go program can use an id twice. What the earlier run left must not pass
	// for this one's.
	if info, statErr := file.Stat(); err == nil && statErr == nil && info.Size() > 0 {
		_ = unix.Unlink(layout.Provisional.Path(dir, note.ID))
		err = file.Truncate(0)
	}
	_ = unix.Unlink(layout.Record.Path(dir, note.ID))
	m := Marker{file, path}
	if err == nil {
		err = m.Update(note)
	}
	if err != nil {
		m.Remove()
		_ = file.Close()
		return Marker{}, err
	}
	return m, nil
}

// setLock sets or clears a lock without waiting.
func setLock(file *os.File, lock unix.Flock_t) error {
	err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &lock)
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return ErrInUse
	}
	return os.NewSyscallError("fcntl", err)
}

// Update replaces the marker's note. It may be called once.
func (m Marker) Update(note Note) (err error) {
	if m.File != nil {
		_, err = m.File.Write(append(note.Encode(), '\n'))
	}
	return err
}

// Release says that no record will follow, although processes may still have File.
func (m Marker) Release() {
	if m.File != nil {
		_ = setLock(m.File, unix.Flock_t{Type: unix.F_UNLCK})
	}
}

// Remove deletes and releases the marker.
func (m Marker) Remove() {
	// A marker that was removed already may have left its path to a later run.
	var stat unix.Stat_t
	if m.File != nil && unix.Fstat(int(m.File.Fd()), &stat) == nil && stat.Nlink > 0 {
		_ = unix.Unlink(m.Path)
	}
	m.Release()
}

// Marked is a marker as a reader found it.
type Marked struct {
	Note Note
	// Held says that the run has yet to store its final record.
	Held bool
}

// Markers reads the markers in dir. It passes over those that it cannot read,
// and stops after 64 MiB, since the directory's owner can put anything there.
func Markers(dir string) (found []Marked) {
	entries, _ := os.ReadDir(dir)
	budget := 64 << 20
	for _, entry := range entries {
		if id, kind := layout.Parse(entry.Name()); kind == layout.Marker && budget > 0 {
			marked, size := readMarker(dir, id)
			if budget -= max(size, 4<<10); marked.Note.ID == id {
				found = append(found, marked)
			}
		}
	}
	return found
}

func readMarker(dir, id string) (marked Marked, size int) {
	file, err := layout.Marker.Open(dir, id)
	if err != nil {
		return Marked{}, 0
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return Marked{}, 0
	}
	data, _ := io.ReadAll(io.LimitReader(file, 2*(maxBytes+1)))
	// The last line may be half written.
	for line := range bytes.Lines(data) {
		var note Note
		if json.Unmarshal(line, &note) != nil {
			break
		}
		marked.Note = note
	}
	marked.Held = layout.Held(file)
	return marked, len(data)
}

// AwaitRelease returns once nobody holds the marker, or ctx has ended.
func AwaitRelease(ctx context.Context, marker *os.File) error {
	// Nothing can interrupt the wait for a lock, so it gets a descriptor of its own.
	fd, err := unix.FcntlInt(marker.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("fcntl", err)
	}
	released := make(chan error, 1)
	go func() {
		defer unix.Close(fd)
		err := error(unix.EINTR)
		for errors.Is(err, unix.EINTR) {
			err = unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLKW, &unix.Flock_t{Type: unix.F_RDLCK})
		}
		_ = unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
		released <- os.NewSyscallError("fcntl", err)
	}()
	select {
	case err := <-released:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// MarkWithoutHistory makes a run's marker in the runtime directory. Nothing
// prunes that directory, so it also removes the markers that nobody holds.
func MarkWithoutHistory(note Note) (Marker, error) {
	dir, err := layout.MakeRuntimeDir()
	if err != nil {
		return Marker{}, err
	}
	for _, marked := range Markers(dir) {
		if !marked.Held {
			_ = unix.Unlink(layout.Marker.Path(dir, marked.Note.ID))
		}
	}
	return Mark(dir, note)
}
