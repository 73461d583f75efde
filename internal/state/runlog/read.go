package runlog

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/state/layout"
	"github.com/cgrun/cgrun/pkg/report"
)

// Reader reads a log from its start, while it is written or afterwards.
type Reader struct {
	dir string
	// head stays open to test the lock. current is the segment being read.
	head, current *os.File
	// start is current's offset, and position that of the next byte.
	start, position int64
}

// Open opens a run's log. The error wraps fs.ErrNotExist if there is none.
func Open(h report.History, id string) (*Reader, error) {
	dir, err := path(h, id)
	if err != nil {
		return nil, err
	}
	r := &Reader{dir: dir}
	if r.head, err = r.open(0); err != nil {
		return nil, err
	}
	r.current = r.head
	return r, nil
}

func (r *Reader) open(offset int64) (*os.File, error) {
	f, err := os.OpenFile(filepath.Join(r.dir, strconv.FormatInt(offset, 10)), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		_ = f.Close()
		return nil, fmt.Errorf("%s is not a regular file", f.Name())
	}
	return f, nil
}

// Active reports whether the log still has its writer.
func (r *Reader) Active() bool {
	// A shared lock, once had, is in nobody's way: no writer comes later.
	return errors.Is(unix.Flock(int(r.head.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
}

// Behind reports whether CopyTo has anything to copy.
func (r *Reader) Behind() bool {
	info, err := r.current.Stat()
	return err == nil && r.start+info.Size() > r.position || len(r.later()) > 0
}

// later returns the offsets of the segments after the current one, in order.
func (r *Reader) later() (offsets []int64) {
	entries, _ := os.ReadDir(r.dir)
	for _, entry := range entries {
		if offset, err := strconv.ParseInt(entry.Name(), 10, 64); err == nil && offset > r.start && entry.Name()[0] > '0' {
			offsets = append(offsets, offset)
		}
	}
	slices.Sort(offsets)
	return offsets
}

// CopyTo copies what has been written since the last call, with a line in
// place of what is no longer kept. It does not chase a writer that outruns it.
func (r *Reader) CopyTo(w io.Writer) error {
	// A segment is complete once a later one exists, so they are opened first.
	// An open segment can be read after the writer has dropped it.
	type segment struct {
		file  *os.File
		start int64
	}
	var segments []segment
	for attempt := 0; attempt < 10 && len(segments) == 0; attempt++ {
		offsets := r.later()
		if len(offsets) == 0 {
			break
		}
		for _, offset := range offsets[max(0, len(offsets)-2):] {
			if f, err := r.open(offset); err == nil {
				segments = append(segments, segment{f, offset})
			} else if !errors.Is(err, fs.ErrNotExist) && len(segments) == 0 {
				return err
			}
		}
	}
	err := r.drain(w)
	for _, next := range segments {
		if r.current != r.head {
			_ = r.current.Close()
		}
		if omitted := next.start - r.position; omitted > 0 && err == nil {
			_, err = fmt.Fprintf(w, "\n[cgrun: %d bytes omitted]\n", omitted)
		}
		r.current, r.start, r.position = next.file, next.start, next.start
		if err == nil {
			err = r.drain(w)
		}
	}
	return err
}

func (r *Reader) drain(w io.Writer) error {
	n, err := io.Copy(w, r.current)
	r.position += n
	return err
}

// Close releases the descriptors.
func (r *Reader) Close() (err error) {
	if r.current != r.head {
		err = r.current.Close()
	}
	return errors.Join(err, r.head.Close())
}

// Orphans returns the paths of the logs that have neither a writer nor a
// record, and that began before a time.
func Orphans(h report.History, before time.Time) (paths []string) {
	recorded, _ := h.IDs()
	entries, _ := os.ReadDir(h.Dir)
	for _, entry := range entries {
		id, kind := layout.Parse(entry.Name())
		if _, hasRecord := slices.BinarySearch(recorded, id); kind != layout.Log && kind != layout.StepLogs || hasRecord {
			continue
		}
		// A log has no lock in the moment after it is made.
		if info, err := entry.Info(); err != nil || !info.ModTime().Before(before) || time.Since(info.ModTime()) < time.Minute {
			continue
		}
		if kind == layout.StepLogs {
			if !layout.Unfinished(h.Dir, id) {
				paths = append(paths, kind.Path(h.Dir, id))
			}
		} else if log, err := Open(h, id); err == nil {
			if !log.Active() {
				paths = append(paths, log.dir)
			}
			_ = log.Close()
		}
	}
	return paths
}
