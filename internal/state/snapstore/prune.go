package snapstore

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// The bounds of a store. The newest run is kept whatever its size, and so are live ones.
const (
	maxAge   = 14 * 24 * time.Hour
	maxRuns  = 1000
	maxBytes = 20 << 30
)

const (
	// The tally grows by a byte each time that something is added to the store, and by one
	// for each tallyUnit bytes. Pruning is due when it is tallyLimit long.
	tallyUnit  = 16 << 20
	tallyLimit = 64
)

// PruneOptions adjusts Prune.
type PruneOptions struct {
	// Before, unless zero, takes the place of the bound of 14 days.
	Before time.Time
	// MaxBytes, unless zero, takes the place of the bound of 20 GiB.
	MaxBytes int64
	// DryRun removes nothing.
	DryRun bool
}

// Prune removes the manifests that are beyond the store's bounds, oldest first, and
// returns their ids. It then removes every object that no manifest needs. The error is
// ErrInUse if the store is open.
func Prune(ctx context.Context, dir string, o PruneOptions) ([]string, error) {
	s, err := openUnlocked(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer s.Close()
	if err := unix.Flock(int(s.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return nil, ErrInUse
	} else if err != nil {
		return nil, os.NewSyscallError("flock", err)
	}
	needed := marks{store: s, listings: map[Hash]bool{}, files: map[Hash]bool{}}
	expired, err := needed.markKeptRuns(ctx, o)
	if err != nil || o.DryRun {
		return expired, err
	}
	for i, id := range expired {
		if err := os.Remove(s.path(runsDir, id)); err != nil {
			return expired[:i], err
		}
	}
	return expired, s.sweep(ctx, &needed)
}

// PruneDue reports whether much was added to the store since it was pruned, or a day has passed.
func PruneDue(dir string) bool {
	s := Store{dir: dir}
	tally, err := os.Stat(s.path(tallyFile))
	return err == nil && (tally.Size() >= tallyLimit || s.prunedAt().Before(time.Now().Add(-24*time.Hour)))
}

// prunedAt is kept as the modification time of the format file.
func (s *Store) prunedAt() time.Time {
	info, err := os.Stat(s.path(formatFile))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

func (s *Store) countAdded() {
	if s.added == 0 {
		return
	}
	// If this fails, pruning only comes later.
	if tally, err := os.OpenFile(s.path(tallyFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err == nil {
		_, _ = tally.Write(make([]byte, 1+s.added/tallyUnit))
		_ = tally.Close()
	}
}

// marks are the objects that are still needed. A file's content could equal a listing,
// so the two are marked apart.
type marks struct {
	store           *Store
	listings, files map[Hash]bool
	bytes           int64
}

// markKeptRuns marks the objects of the runs that stay, and returns the ids of the others.
func (m *marks) markKeptRuns(ctx context.Context, o PruneOptions) (expired []string, err error) {
	runs, err := m.store.runsToKeepFirst()
	if err != nil {
		return nil, err
	}
	before, full, ended := cmp.Or(o.Before, time.Now().Add(-maxAge)), false, 0
	for _, r := range runs {
		if !r.live && (full || ended >= maxRuns || r.saved.Before(before)) {
			expired = append(expired, r.id)
			continue
		}
		added := marks{store: m.store, listings: map[Hash]bool{}, files: map[Hash]bool{}}
		if err := added.markRun(ctx, r.id, m); err != nil {
			return nil, err
		}
		if !r.live {
			ended++
			if full = ended > 1 && m.bytes+added.bytes > cmp.Or(o.MaxBytes, maxBytes); full {
				expired = append(expired, r.id)
				continue
			}
		}
		maps.Copy(m.listings, added.listings)
		maps.Copy(m.files, added.files)
		m.bytes += added.bytes
	}
	return expired, nil
}

// markRun marks those objects of a run that are not among the known ones. It passes over
// damage, but not over a failure to read, which could cost objects that are needed.
func (m *marks) markRun(ctx context.Context, id string, known *marks) error {
	manifest, err := m.store.Load(id)
	if errors.Is(err, ErrDamaged) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, snapshot := range []Hash{manifest.Before, manifest.After} {
		if err := m.mark(ctx, Entry{Mode: unix.S_IFDIR, Hash: snapshot}, known); err != nil {
			return err
		}
	}
	return nil
}

func (m *marks) mark(ctx context.Context, e Entry, known *marks) error {
	// A listing's entry takes about this much, and an object takes whole blocks.
	const entrySize, blockSize = 80, 4096
	blocks := func(size int64) int64 { return (size + blockSize - 1) / blockSize * blockSize }
	if e.IsFile() && !m.files[e.Hash] && !known.files[e.Hash] {
		m.files[e.Hash] = true
		m.bytes += blocks(e.Size)
	}
	if !e.IsDir() || m.listings[e.Hash] || known.listings[e.Hash] {
		return nil
	}
	m.listings[e.Hash] = true
	m.bytes += blocks(e.Size * entrySize)
	entries, err := m.store.Listing(e)
	if err != nil && !errors.Is(err, ErrDamaged) {
		return err
	}
	for _, child := range entries {
		if err := m.mark(ctx, child, known); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

type storedRun struct {
	id    string
	saved time.Time
	live  bool
}

// runsToKeepFirst returns the live runs, and then the others from the newest on.
func (s *Store) runsToKeepFirst() ([]storedRun, error) {
	files, err := os.ReadDir(s.path(runsDir))
	if err != nil {
		return nil, err
	}
	var live, ended []storedRun
	for _, file := range files {
		info, err := file.Info()
		if err != nil {
			return nil, err
		}
		if r := (storedRun{file.Name(), info.ModTime(), s.isHeld(file.Name())}); r.live {
			live = append(live, r)
		} else {
			ended = append(ended, r)
		}
	}
	slices.SortFunc(ended, func(a, b storedRun) int { return b.saved.Compare(a.saved) })
	return append(live, ended...), nil
}

// sweep removes all that the remaining manifests do not need.
func (s *Store) sweep(ctx context.Context, needed *marks) error {
	failures := []error{
		s.removeFrom(ctx, tmpDir, func(string) bool { return true }),
		s.removeFrom(ctx, locksDir, func(id string) bool { return !s.isHeld(id) }),
		s.removeFrom(ctx, latestDir, func(name string) bool {
			id, _ := os.ReadFile(s.path(latestDir, name))
			_, err := s.Load(string(id))
			return err != nil
		}),
	}
	prefixes, err := os.ReadDir(s.path(objectsDir))
	for _, prefix := range prefixes {
		err = cmp.Or(err, s.removeFrom(ctx, objectsDir+"/"+prefix.Name(), func(rest string) bool {
			var h Hash
			return h.UnmarshalText([]byte(prefix.Name()+rest)) == nil && !needed.files[h] && !needed.listings[h]
		}))
	}
	if err = cmp.Or(append(failures, err)...); err != nil {
		return err
	}
	_ = os.Truncate(s.path(tallyFile), 0) // There may be none yet.
	return os.Chtimes(s.path(formatFile), time.Time{}, time.Now())
}

func (s *Store) removeFrom(ctx context.Context, dir string, unwanted func(name string) bool) error {
	files, err := os.ReadDir(s.path(dir))
	for _, file := range files {
		if ctx.Err() == nil && unwanted(file.Name()) {
			err = cmp.Or(err, os.Remove(s.path(dir, file.Name())))
		}
	}
	return cmp.Or(err, context.Cause(ctx))
}
