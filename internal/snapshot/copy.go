package snapshot

import (
	"context"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/state/snapstore"
)

// Progress says how many of the files that a snapshot must read have been read.
type Progress struct {
	Files, FilesDone, Bytes, BytesDone int64
	// Over is set in the last call for a snapshot, whether or not it was stored.
	Over bool
}

type progressKey struct{}

// WithProgress returns a context in which snapshots often call show.
func WithProgress(ctx context.Context, show func(Progress)) context.Context {
	return context.WithValue(ctx, progressKey{}, show)
}

// ProgressIn returns the function that WithProgress was given, or one that does nothing.
func ProgressIn(ctx context.Context) func(Progress) {
	if show, ok := ctx.Value(progressKey{}).(func(Progress)); ok {
		return show
	}
	return func(Progress) {}
}

// copyListing stores all that the first pass left to do under d, and then d's listing.
func (s *scan) copyListing(d directory, path string, l *listing) (snapstore.Hash, error) {
	update := func(e *entry, copyEntry func() error) (err error) {
		if err = copyEntry(); err != nil {
			*e, err = s.afterFailure(join(path, e.Name), *e, err)
		}
		return err
	}
	for _, i := range l.unread {
		e := &l.entries[i]
		if err := update(e, func() error { return s.copyFile(d, e) }); err != nil {
			return snapstore.Hash{}, err
		}
	}
	for _, sub := range l.changed {
		e := &l.entries[sub.index]
		err := update(e, func() error {
			return d.within(*e, toList, func(d directory) (err error) {
				e.Hash, err = s.copyListing(d, join(path, e.Name), sub.listing)
				e.Size, *sub.listing = int64(len(sub.entries)), listing{}
				return err
			})
		})
		if err != nil {
			return snapstore.Hash{}, err
		}
	}
	l.entries = slices.DeleteFunc(l.entries, func(e entry) bool { return !e.Exists() })
	return s.store.PutListing(l.entries)
}

func (s *scan) copyFile(d directory, e *entry) error {
	if err := context.Cause(s.ctx); err != nil {
		return err
	}
	fd, done, err := d.open(*e, toRead)
	if err != nil {
		return err
	}
	done()
	file := os.NewFile(uintptr(fd), e.Name)
	defer file.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	// Someone may have replaced the file since the first pass.
	expected, found := e.Size, s.describe(e.Name, &stat)
	if !found.IsFile() || found.Size > max(expected, maxFileBytes) {
		return errLeaveOut
	}
	if found.Hash, found.Size, err = s.store.PutFile(s.ctx, file, found.Size); err != nil {
		return err
	}
	*e = found
	s.read.FilesDone++
	s.read.BytesDone += expected
	s.progress(s.read)
	if !s.unlimited && (s.read.FilesDone%64 == 0 || e.Size > 1<<20) {
		return s.store.CheckRoom()
	}
	return nil
}
