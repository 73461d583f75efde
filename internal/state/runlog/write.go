// Package runlog keeps the output of a detached run within a size on disk.
//
// A log is a directory, <id>.log, beside the run's record. It holds segments,
// each named after the offset of its first byte. The first and the last two are
// kept, so a reader gets the head and the tail and can count what lay between.
// The writer locks the first segment for as long as it lives. What a full disk
// refuses is counted in the name of an empty file, since a rename needs no room.
package runlog

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/state/layout"
	"github.com/cgrun/cgrun/internal/state/runid"
	"github.com/cgrun/cgrun/pkg/report"
)

// DefaultBytes bounds a log whose size nobody chose.
const DefaultBytes = 16 << 20

// OfSteps returns the place of the logs of a run's steps. Their ids there are their
// numbers. It has no directory if h is nil or has none.
func OfSteps(h *report.History, id string) report.History {
	if h == nil || h.Dir == "" || runid.Check(id) != nil {
		return report.History{}
	}
	return report.History{Dir: layout.StepLogs.Path(h.Dir, id)}
}

// minSegment keeps a tiny limit from costing a file for every few bytes.
const minSegment = 1 << 10

func path(h report.History, id string) (string, error) {
	if h.Dir == "" {
		return "", fs.ErrNotExist
	}
	return layout.Log.Path(h.Dir, id), runid.Check(id)
}

// Writer appends to a log. It is safe for concurrent use.
type Writer struct {
	mu  sync.Mutex
	dir string
	// span is the size of a full segment.
	span int64
	// head stays open for its lock. tail is the segment being written.
	head, tail *os.File
	// start is tail's offset, and end that of the next byte.
	start, end int64
	// loss is what the disk has refused, and stored is what the log says of that.
	loss, stored loss
}

// Create starts a log that takes at most limit bytes, or 3 KiB if that is more.
func Create(h report.History, id string, limit int64) (*Writer, error) {
	dir, err := path(h, id)
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return nil, err
	}
	w := &Writer{dir: dir, span: max(limit/3, minSegment)}
	if w.head, err = w.create(0); err != nil {
		_ = os.Remove(dir)
		return nil, err
	}
	w.tail = w.head
	if err := unix.Flock(int(w.head.Fd()), unix.LOCK_EX); err != nil {
		w.Remove()
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	// Without this file, only a loss at the very end of the log goes unmentioned.
	_ = os.WriteFile(w.stored.path(dir), nil, 0o600)
	return w, nil
}

func (w *Writer) segment(offset int64) string {
	return filepath.Join(w.dir, strconv.FormatInt(offset, 10))
}

func (w *Writer) create(offset int64) (*os.File, error) {
	return os.OpenFile(w.segment(offset), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
}

// Write never fails, since a full disk must not stop the run. A line in the log
// stands for what is lost.
func (w *Writer) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	refused := int64(len(p))
	if w.markLoss() {
		refused -= int64(w.append(p))
	}
	w.loss.total, w.loss.unmarked = w.loss.total+refused, w.loss.unmarked+refused
	w.storeLoss()
	return len(p), nil
}

// markLoss writes the line for the latest loss, and reports whether the log can
// go on.
func (w *Writer) markLoss() bool {
	if w.loss.unmarked == 0 {
		return true
	}
	mark := w.loss.line()
	if w.append(mark) < len(mark) {
		return false
	}
	w.loss.unmarked = 0
	return true
}

func (w *Writer) storeLoss() {
	if w.loss != w.stored && os.Rename(w.stored.path(w.dir), w.loss.path(w.dir)) == nil {
		w.stored = w.loss
	}
}

func (w *Writer) append(p []byte) (written int) {
	for written < len(p) {
		if w.end == w.start+w.span && w.rotate() != nil {
			break
		}
		room := min(w.start+w.span-w.end, int64(len(p)-written))
		n, err := w.tail.Write(p[written:][:room])
		written, w.end = written+n, w.end+int64(n)
		if err != nil {
			break
		}
	}
	return written
}

func (w *Writer) rotate() error {
	if stale := w.start - w.span; stale > 0 {
		_ = os.Remove(w.segment(stale))
	}
	next, err := w.create(w.end)
	if err != nil {
		return err
	}
	if w.tail != w.head {
		_ = w.tail.Close()
	}
	w.tail, w.start = next, w.end
	return nil
}

// Close tells readers that the run is over.
func (w *Writer) Close() (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.markLoss()
	w.storeLoss()
	if w.tail != w.head {
		err = w.tail.Close()
	}
	return errors.Join(err, w.head.Close())
}

// Remove closes and deletes the log of a run that did not start.
func (w *Writer) Remove() {
	_ = os.RemoveAll(w.dir)
	_ = w.Close()
}
