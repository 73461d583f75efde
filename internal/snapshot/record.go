package snapshot

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/internal/state/snapstore"
	"github.com/cgrun/cgrun/pkg/report"
)

const (
	// beforeTime bounds the first snapshot of a run.
	beforeTime = 10 * time.Minute
	// AfterTime bounds the second.
	AfterTime = time.Minute

	maxListedLeftOut = 100
)

// Recording takes the two snapshots of one run.
type Recording struct {
	storeDir string
	manifest snapstore.Manifest
	// hold keeps the first snapshot from being pruned while the run lasts.
	hold    atomic.Pointer[os.File]
	leftOut []string
}

// Prepare finds the project, which is the directory dir, and changes nothing.
func Prepare(storeDir, id, dir string) (*Recording, error) {
	project, err := realPath(dir)
	switch {
	case err != nil:
		return nil, err
	case project == "/":
		return nil, errors.New("it is the root directory")
	}
	return &Recording{storeDir: storeDir, manifest: snapstore.Manifest{ID: id, Project: []byte(project)}}, nil
}

// realPath returns the absolute path, without symbolic links, that the kernel takes dir for.
func realPath(dir string) (string, error) {
	if !filepath.IsAbs(dir) {
		current, err := unix.Getwd()
		if err != nil {
			return "", os.NewSyscallError("getcwd", err)
		}
		// filepath.Join would drop "link/..", which the kernel follows.
		dir = current + "/" + dir
	}
	return filepath.EvalSymlinks(dir + "/")
}

// Project is the directory that is recorded.
func (r *Recording) Project() string { return string(r.manifest.Project) }

// CreateStore makes the store, unless it exists. It must come before Before.
func (r *Recording) CreateStore() error { return snapstore.Create(r.storeDir) }

// Before takes the first snapshot. It fails if the store's disk is full, even if it has nothing to add.
func (r *Recording) Before(ctx context.Context) (*report.Snapshot, error) {
	return r.withStore(ctx, beforeTime, func(ctx context.Context, store *snapstore.Store) (*report.Snapshot, error) {
		m := &r.manifest
		if err := store.CheckRoom(); err != nil {
			return nil, err
		}
		hold, err := store.Hold(m.ID)
		if errors.Is(err, snapstore.ErrInUse) {
			return nil, errors.New("a live run has the same id")
		} else if err != nil {
			return nil, err
		}
		r.hold.Store(hold)
		m.Boot, m.IgnoreFiles, m.TempName = live.BootID(), outerIgnoreFiles(r.Project()), ".cgrun-"+rand.Text()
		s := &scan{ctx: ctx, store: store, manifest: m, cache: cacheFrom(store.Latest(r.Project())), progress: ProgressIn(ctx)}
		if m.Before, err = s.take(); err != nil {
			return nil, err
		}
		if err := store.CheckRoom(); err != nil {
			return nil, err
		}
		return r.summary(s), store.SaveAsLatest(m)
	})
}

// After takes the second snapshot. clean says that none of the run's processes is left.
func (r *Recording) After(ctx context.Context, clean bool) (*report.Snapshot, error) {
	return r.withStore(ctx, AfterTime, func(ctx context.Context, store *snapstore.Store) (_ *report.Snapshot, err error) {
		m := &r.manifest
		s := &scan{ctx: ctx, store: store, manifest: m, cache: m.Before, first: m.Before, progress: ProgressIn(ctx)}
		if m.After, err = s.take(); err != nil {
			return nil, err
		}
		summary := r.summary(s)
		summary.Changes, m.Clean = new(report.FileChanges), clean
		if err := compareSnapshots(store, m.Before, m.After, func(c Change) { c.count(summary.Changes) }); err != nil {
			return nil, err
		}
		return summary, store.SaveAsLatest(m)
	})
}

// withStore returns when work does, or when its time is up, even if a file system hangs.
func (r *Recording) withStore(ctx context.Context, limit time.Duration,
	work func(context.Context, *snapstore.Store) (*report.Snapshot, error),
) (*report.Snapshot, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it took longer than %s", units.FormatDuration(limit)))
	defer cancel()
	defer ProgressIn(ctx)(Progress{Over: true})
	var summary *report.Snapshot
	done := make(chan error, 1)
	go func() {
		store, err := snapstore.Open(ctx, r.storeDir)
		if err == nil {
			summary, err = work(ctx, store)
			store.Close()
		}
		// What a failed snapshot has stored is of no use, and may be what fills the disk.
		if store != nil && (IsFull(err) || err == nil && r.manifest.Complete() && snapstore.PruneDue(r.storeDir)) {
			_, _ = snapstore.Prune(ctx, r.storeDir, snapstore.PruneOptions{}) // A later run tries again.
		}
		done <- err
	}()
	select {
	case err := <-done:
		return summary, err
	case <-ctx.Done():
	}
	// Work that does not hang notices the end of its context at once.
	select {
	case err := <-done:
		return summary, err
	case <-time.After(100 * time.Millisecond):
		return nil, context.Cause(ctx)
	}
}

// IsFull reports whether err is about a full disk or a quota.
func IsFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

func (r *Recording) summary(s *scan) *report.Snapshot {
	r.leftOut = slices.Compact(slices.Sorted(slices.Values(append(r.leftOut, s.leftOut...))))
	listed := slices.Clone(r.leftOut[:min(len(r.leftOut), maxListedLeftOut)])
	return &report.Snapshot{Directory: r.Project(), LeftOut: listed, LeftOutTotal: len(r.leftOut)}
}

// Close lets the run be undone, and in time pruned.
func (r *Recording) Close() { _ = r.hold.Swap(nil).Close() }

// cacheFrom returns the later snapshot of a manifest, if it was taken since the machine
// booted. A power cut may have damaged the objects of an older one, which a scan that
// reads every file stores again.
func cacheFrom(m *snapstore.Manifest) snapstore.Hash {
	if m == nil || m.Boot == "" || m.Boot != live.BootID() {
		return snapstore.Hash{}
	}
	return cmp.Or(m.After, m.Before)
}
