package snapshot

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/cgrun/cgrun/internal/state/snapstore"
)

// Run is the snapshots of one run, or of one undo.
type Run struct {
	store    *snapstore.Store
	manifest *snapstore.Manifest
}

// Open finds a run's snapshots. The error wraps fs.ErrNotExist if there are none.
func Open(ctx context.Context, storeDir, id string) (*Run, error) {
	store, err := snapstore.Open(ctx, storeDir)
	if err != nil {
		return nil, err
	}
	manifest, err := store.Load(id)
	if err != nil {
		store.Close()
		return nil, err
	}
	return &Run{store, manifest}, nil
}

// Close lets the store be pruned again.
func (r *Run) Close() { r.store.Close() }

// ID is that of the run or the undo.
func (r *Run) ID() string { return r.manifest.ID }

// Project is the directory that was recorded.
func (r *Run) Project() string { return string(r.manifest.Project) }

// Complete reports whether there is a second snapshot.
func (r *Run) Complete() bool { return r.manifest.Complete() }

// Changes returns what differs between the two snapshots, at or under the paths if there
// are any. Without a second snapshot, it compares the first with the project as it is now.
func (r *Run) Changes(ctx context.Context, paths []string) (changes []Change, err error) {
	after := r.manifest.After
	if !r.Complete() {
		if after, err = r.scanNow(ctx); err != nil {
			return nil, err
		}
	}
	selected, err := r.selectPaths(paths, after)
	if err != nil {
		return nil, err
	}
	err = compareSnapshots(r.store, r.manifest.Before, after, func(c Change) {
		if selected.includes(c.Path) {
			changes = append(changes, c)
		}
	})
	return changes, err
}

// scanNow stores the project as it is now.
func (r *Run) scanNow(ctx context.Context) (snapstore.Hash, error) {
	s := &scan{
		ctx: ctx, store: r.store, manifest: r.manifest, first: r.manifest.Before,
		cache: cacheFrom(r.store.Latest(r.Project())), unlimited: true, progress: ProgressIn(ctx),
	}
	defer s.progress(Progress{Over: true})
	now, err := s.take()
	if err != nil {
		return now, fmt.Errorf("cannot record %s as it is now: %w", r.Project(), err)
	}
	return now, nil
}

// selectPaths takes paths as git does, from the working directory. If that is outside the
// project, they start from the project. Each must be in the first snapshot or in after.
func (r *Run) selectPaths(paths []string, after snapstore.Hash) (selected selection, err error) {
	from, err := realPath(".")
	if err != nil || !isWithin(from, r.Project()) {
		from = r.Project()
	}
	for _, given := range paths {
		path := given
		if !filepath.IsAbs(path) {
			path = filepath.Join(from, path)
		}
		if path = r.throughOuterLinks(filepath.Clean(path)); given == "" || !isWithin(path, r.Project()) {
			return nil, fmt.Errorf("%q is not in %s", given, r.Project())
		}
		path, _ = filepath.Rel(r.Project(), path) // Both are absolute.
		if !r.lookUp(r.manifest.Before, path).Exists() && !r.lookUp(after, path).Exists() {
			return nil, fmt.Errorf("%q is in neither snapshot of %s", path, r.ID())
		}
		selected = append(selected, path)
	}
	return selected, nil
}

// throughOuterLinks respells an absolute path that reaches the project by a symbolic link.
func (r *Run) throughOuterLinks(path string) string {
	for dir := path; dir != "/" && !isWithin(path, r.Project()); dir = filepath.Dir(dir) {
		if resolved, err := realPath(dir); err == nil && resolved == r.Project() {
			return resolved + strings.TrimPrefix(path, dir)
		}
	}
	return path
}

// lookUp returns the zero entry for a path that a snapshot lacks, or that cannot be read from it.
func (r *Run) lookUp(snapshot snapstore.Hash, path string) entry {
	e, _ := r.store.Root(snapshot)
	for name := range strings.SplitSeq(path, "/") {
		if name != "." {
			entries, _ := r.store.Listing(e)
			e = find(entries, name)
		}
	}
	return e
}
