package snapshot

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/internal/state/runid"
	"github.com/cgrun/cgrun/internal/state/snapstore"
)

// The reasons for which Undo changes nothing. Force overrules all but the first.
var (
	ErrInUse      = errors.New("it is still running, or is being undone")
	ErrIncomplete = errors.New("it has no second snapshot, so its changes cannot be told from later ones")
	ErrNotClean   = errors.New("its cleanup was not clean, so some of its processes may have gone on changing files")
	ErrConflicts  = errors.New("files have changed since")
)

// UndoOptions adjusts Undo.
type UndoOptions struct {
	// Paths, if there are any, confine the undo to what is at or under them.
	Paths []string
	// DryRun changes nothing in the project.
	DryRun bool
	// Force overwrites later changes. They are saved, like all that an undo replaces.
	Force bool
}

// Undone is what an undo did, or with DryRun would do.
type Undone struct {
	// ID names the undo's own snapshots, by which it can be undone in turn. It is empty if
	// the project was not touched.
	ID      string
	Changes []Change
	// Conflicts are the paths that have changed since the run.
	Conflicts []string
	// Unrecorded are the paths that stay as they are, because a snapshot left them out.
	Unrecorded []string
	// Failures has an error for each path that could not be put back.
	Failures []error
}

// Undo puts back what changed between the run's snapshots. It first saves the project as it
// is. If the process is killed, the same call finishes the work.
func (r *Run) Undo(ctx context.Context, o UndoOptions) (u Undone, err error) {
	hold, err := r.store.Hold(r.ID())
	if errors.Is(err, snapstore.ErrInUse) {
		return u, ErrInUse
	} else if err != nil {
		return u, err
	}
	defer hold.Close()
	// The run may have ended since it was opened.
	m, err := r.store.Load(r.ID())
	if err != nil {
		return u, err
	}
	switch r.manifest = m; {
	case o.Force:
	case !m.Complete():
		return u, ErrIncomplete
	case !m.Clean:
		return u, ErrNotClean
	}
	now, err := r.scanNow(ctx)
	if err != nil {
		return u, err
	}
	top, err := r.planUndo(now, o.Paths, &u)
	switch {
	case err != nil:
		return u, err
	case len(u.Conflicts) > 0 && !o.Force:
		return u, ErrConflicts
	case o.DryRun && top != nil:
		top.changes(func(c Change) { u.Changes = append(u.Changes, c) })
	}
	if o.DryRun || top == nil && m.Undoing == "" {
		return u, nil
	}
	undo, err := r.beginUndo(now)
	if err != nil {
		return u, err
	}
	u.ID = undo.ID()
	if top != nil {
		if err := r.restore(top, &u); err != nil {
			return u, err
		}
	}
	return u, r.finishUndo(ctx, undo, len(u.Failures) == 0)
}

// planUndo returns the step for the project's directory, or nil if there is nothing to do.
func (r *Run) planUndo(now snapstore.Hash, paths []string, u *Undone) (top *step, err error) {
	after := cmp.Or(r.manifest.After, now)
	p := &planner{store: r.store, resuming: r.manifest.Undoing != ""}
	if p.selected, err = r.selectPaths(paths, after); err != nil {
		return nil, err
	}
	var roots [3]entry
	for i, snapshot := range []snapstore.Hash{r.manifest.Before, after, now} {
		if roots[i], err = r.store.Root(snapshot); err != nil {
			return nil, err
		}
	}
	top, err = p.plan(versions{".", filepath.Base(r.Project()), roots[0], roots[1], roots[2]})
	slices.Sort(p.conflicts)
	u.Conflicts, u.Unrecorded = p.conflicts, p.unrecorded
	return top, err
}

// beginUndo stores the undo's manifest, with now as its first snapshot, and notes in the
// run's that it has begun. An undo that was interrupted is taken up again, so that one id
// still leads back to the project as it was before either.
func (r *Run) beginUndo(now snapstore.Hash) (*Run, error) {
	undo, err := r.store.Load(r.manifest.Undoing)
	if err != nil || !r.onlyUndoneBetween(undo.Before, now) {
		undo = &snapstore.Manifest{
			ID: runid.New(), Project: r.manifest.Project, Before: now, Boot: live.BootID(),
			IgnoreFiles: r.manifest.IgnoreFiles, TempName: r.manifest.TempName,
		}
	}
	r.manifest.Undoing = undo.ID
	if err := r.store.SaveAsLatest(undo); err != nil {
		return nil, err
	}
	if err := r.store.Save(r.manifest); err != nil {
		return nil, err
	}
	return &Run{r.store, undo}, r.store.Sync()
}

// onlyUndoneBetween reports whether every file that is new or edited in the later snapshot
// is one that an undo has put back.
func (r *Run) onlyUndoneBetween(earlier, later snapstore.Hash) bool {
	edited := map[string]bool{}
	err := compareSnapshots(r.store, earlier, later, func(c Change) {
		if c.After.Exists() && !c.After.IsDir() {
			edited[c.Path] = true
		}
	})
	only := true
	return cmp.Or(err, compareSnapshots(r.store, r.manifest.Before, later, func(c Change) { only = only && !edited[c.Path] })) == nil && only
}

func (r *Run) restore(top *step, u *Undone) error {
	parent, err := openParent(r.Project())
	if err != nil {
		return err
	}
	defer parent.close()
	restorer := restorer{store: r.store, tempName: r.manifest.TempName, done: func(c Change) { u.Changes = append(u.Changes, c) }}
	restorer.carryOut(parent, top)
	u.Failures = restorer.failures
	return nil
}

// finishUndo takes the undo's second snapshot. One that had failures stays open for another try.
func (r *Run) finishUndo(ctx context.Context, undo *Run, succeeded bool) (err error) {
	if undo.manifest.After, err = undo.scanNow(ctx); err != nil {
		return err
	}
	undo.manifest.Clean = true
	if err := r.store.Save(undo.manifest); err != nil || !succeeded {
		return err
	}
	r.manifest.Undoing = ""
	return r.store.Save(r.manifest)
}
