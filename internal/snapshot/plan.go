package snapshot

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/state/snapstore"
)

// versions are the three states of one path that an undo weighs.
type versions struct {
	path, name string
	// before and after are from the run's snapshots, and now is from the undo's own.
	before, after, now entry
}

// step is what an undo does to one path.
type step struct {
	path, name string
	// now is what is there, and want is what will be. They are equal for a directory
	// that is only passed through.
	now, want entry
	// inside are the steps within a directory: the one that is wanted, or else the one that goes.
	inside []*step
}

// planner works out an undo's steps from three snapshots. It touches no file of the project.
// The steps are those of a forced undo, and the conflicts say where force is needed.
type planner struct {
	store    *snapstore.Store
	selected selection
	// resuming means that an earlier undo was interrupted. It may have left a path empty
	// between two types, and directories with permissions that it needed for its work.
	resuming bool

	// conflicts are the paths that have changed since the run, and would lose that change.
	conflicts []string
	// unrecorded are the paths that the run changed and that stay as they are, because a
	// snapshot lacks their content.
	unrecorded []string
}

// plan returns the step for one path, or nil if there is nothing to do at or under it.
func (p *planner) plan(v versions) (*step, error) {
	if !canBeMade(v.before) && v.before.Type() != v.after.Type() {
		v.before = entry{}
	}
	unchanged := same(v.before, v.after) && v.before.Hash == v.after.Hash
	switch {
	case unchanged, !canBeMade(v.before), !p.selected.touches(v.path):
		return nil, nil
	case v.before.LeftOut, v.now.LeftOut, v.after.LeftOut && !v.before.Exists():
		if !same(v.before, v.now) {
			p.unrecorded = append(p.unrecorded, v.path)
		}
		return nil, nil
	case !v.before.Exists() && isGitObject(v.path) && (v.now.IsFile() || v.now.IsDir()):
		return nil, nil
	case v.before.IsDir():
		return p.planDirectory(v)
	case v.now.IsDir():
		return p.planRemovalOfDirectory(v)
	}
	// Only root can give a file back to its owner, so that difference alone may remain.
	restored := same(v.now, v.before) || sameButForOwner(v.now, v.before) && !same(v.now, v.after)
	if restored || !p.selected.includes(v.path) {
		return nil, nil
	}
	p.checkUnchanged(v)
	return v.step(v.before, nil), nil
}

func (v versions) step(want entry, inside []*step) *step {
	return &step{path: v.path, name: v.name, now: v.now, want: want, inside: inside}
}

// checkUnchanged notes a conflict unless the path is as the run left it.
func (p *planner) checkUnchanged(v versions) {
	betweenTypes := p.resuming && !v.now.Exists() && (v.before.IsDir() || v.after.IsDir())
	// A scan that was killed may not have taken back the permissions that it needed.
	opened := v.after
	if opened.Mode |= toRead; opened.IsDir() {
		opened.Mode |= toList
	}
	if !same(v.now, v.after) && !same(v.now, opened) && !betweenTypes && !p.isRefreshedIndex(v) {
		p.conflicts = append(p.conflicts, v.path)
	}
}

// planDirectory is for a path that was a directory before the run.
func (p *planner) planDirectory(v versions) (*step, error) {
	inside, err := p.planInside(v)
	if err != nil {
		return nil, err
	}
	changed := !same(v.before, v.after) && p.selected.includes(v.path)
	halfUndone := p.resuming && v.mayBeHalfUndone()
	switch {
	case !v.now.IsDir():
		if !changed && inside == nil {
			return nil, nil
		}
		p.checkUnchanged(v)
	case same(v.now, v.before), !changed && !halfUndone:
		if inside == nil {
			return nil, nil
		}
		return v.step(v.now, inside), nil
	case v.after.IsDir() && !halfUndone:
		p.checkUnchanged(v)
	}
	return v.step(v.before, inside), nil
}

// mayBeHalfUndone reports whether an undo that was interrupted can have left the directory
// as it is now. It makes directories, lends itself permissions, and sets an owner before a mode.
func (v versions) mayBeHalfUndone() bool {
	lent := func(e entry) bool { return v.now.Mode|toChange == e.Mode|toChange }
	owns := func(e entry) bool { return v.now.UID == e.UID && v.now.GID == e.GID }
	return !v.after.IsDir() || (lent(v.after) || lent(v.before)) && (owns(v.after) || owns(v.before))
}

// planRemovalOfDirectory is for a path that is a directory now, and was none before the run.
func (p *planner) planRemovalOfDirectory(v versions) (*step, error) {
	selected := p.selected.includes(v.path)
	// If the directory is in a file's way, or is not the run's, all that is in it must go.
	if selected && (v.before.Exists() || !v.after.IsDir()) {
		if !v.after.IsDir() || !p.holdsOnlyWhatTheRunLeft(v) {
			p.conflicts = append(p.conflicts, v.path)
		}
		v.after = v.now
	}
	inside, err := p.planInside(v)
	if err != nil {
		return nil, err
	}
	emptied := int64(len(inside)) == v.now.Size && !slices.ContainsFunc(inside, func(s *step) bool { return s.want.Exists() })
	switch {
	case selected && emptied:
		return v.step(v.before, inside), nil
	case selected && v.before.Exists():
		p.unrecorded = append(p.unrecorded, v.path)
	}
	// The directory stays, for the sake of what has been put there since.
	if inside == nil {
		return nil, nil
	}
	return v.step(v.now, inside), nil
}

// holdsOnlyWhatTheRunLeft reports whether nothing was added or edited in a directory since the run.
func (p *planner) holdsOnlyWhatTheRunLeft(v versions) bool {
	only := true
	err := compare(p.store, Change{v.path, v.after, v.now}, func(c Change) { only = only && (!c.After.Exists() || c.After.IsDir()) })
	return only && err == nil
}

func (p *planner) planInside(v versions) (steps []*step, err error) {
	var listings [3][]entry
	for i, dir := range []entry{v.before, v.after, v.now} {
		if listings[i], err = p.store.Listing(dir); err != nil {
			return nil, pathError("list", v.path, err)
		}
	}
	before, after, now := listings[0], listings[1], listings[2]
	for _, name := range namesIn(before, after) {
		s, err := p.plan(versions{join(v.path, name), name, find(before, name), find(after, name), find(now, name)})
		if err != nil {
			return nil, err
		}
		if s != nil {
			steps = append(steps, s)
		}
	}
	return steps, nil
}

// isGitObject reports whether path is in a directory of git's objects: a repository's, a
// submodule's or LFS's. A commit that was made after the run may need what the run put there.
func isGitObject(path string) bool {
	_, inGit, _ := strings.Cut("/"+path, "/.git/")
	for name := range strings.SplitSeq(inGit, "/") {
		switch name {
		case "objects":
			return true
		case "refs", "logs", "hooks":
			return false
		}
	}
	return false
}

// isRefreshedIndex reports whether v is git's index, and stages what it did after the run.
// Even "git status" writes the index again, which is no edit to protect.
func (p *planner) isRefreshedIndex(v versions) bool {
	const maxIndex = 256 << 20
	if v.name != "index" || !(Change{Path: v.path}).InGit() {
		return false
	}
	var staged [2][]byte
	for i, e := range []entry{v.after, v.now} {
		if e.Type() != unix.S_IFREG || e.Size > maxIndex {
			return false
		}
		index, err := p.store.Read(e.Hash)
		if staged[i] = stagedIn(index); err != nil || staged[i] == nil {
			return false
		}
	}
	return slices.Equal(staged[0], staged[1])
}

// listed is what a step does to its own path, as a diff would list it.
func (s *step) listed() Change { return Change{s.path, s.now, s.want}.asListed() }

// changes visits all that a step does.
func (s *step) changes(visit func(Change)) {
	if listed := s.listed(); !same(listed.Before, listed.After) {
		visit(listed)
	}
	for _, inner := range s.inside {
		inner.changes(visit)
	}
}
