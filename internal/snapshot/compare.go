package snapshot

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/state/snapstore"
	"github.com/cgrun/cgrun/pkg/report"
)

// Change is a path that differs between two snapshots. One of its entries may be zero.
type Change struct {
	// Path is relative to the project.
	Path          string
	Before, After snapstore.Entry
}

// Kind is "created", "modified" or "removed".
func (c Change) Kind() string {
	switch {
	case !c.Before.Exists():
		return "created"
	case !c.After.Exists():
		return "removed"
	}
	return "modified"
}

// InGit reports whether the path is a .git, or is in one.
func (c Change) InGit() bool {
	return slices.ContainsFunc(strings.Split(c.Path, "/"), func(name string) bool { return strings.EqualFold(name, ".git") })
}

// LeftOut reports whether a snapshot lacks the path's content.
func (c Change) LeftOut() bool { return c.Before.LeftOut || c.After.LeftOut }

// Count sums up changes.
func Count(changes []Change) (counts report.FileChanges) {
	for _, c := range changes {
		c.count(&counts)
	}
	return counts
}

func (c Change) count(counts *report.FileChanges) {
	switch {
	case c.InGit():
		counts.InGit++
	case !c.Before.Exists():
		counts.Created++
	case !c.After.Exists():
		counts.Removed++
	default:
		counts.Modified++
	}
}

// same reports whether two entries are alike in all that an undo restores. It does not
// look into directories.
func same(a, b entry) bool { return sameButForOwner(a, b) && a.UID == b.UID && a.GID == b.GID }

func sameButForOwner(a, b entry) bool {
	return a.Mode == b.Mode && a.LeftOut == b.LeftOut && a.Target == b.Target && (a.IsDir() || a.Hash == b.Hash)
}

// canBeMade is false for a socket or a device, which mean nothing apart from who made them.
func canBeMade(e entry) bool {
	return !slices.Contains([]uint32{unix.S_IFSOCK, unix.S_IFCHR, unix.S_IFBLK}, e.Type())
}

// namesIn returns, sorted, every name that is in one of the listings.
func namesIn(listings ...[]entry) (names []string) {
	for _, entries := range listings {
		for _, e := range entries {
			names = append(names, e.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// compareSnapshots visits the changes, in the order of their paths' parts.
func compareSnapshots(store *snapstore.Store, before, after snapstore.Hash, visit func(Change)) error {
	beforeRoot, err := store.Root(before)
	if err != nil {
		return err
	}
	afterRoot, err := store.Root(after)
	if err != nil {
		return err
	}
	return compare(store, Change{".", beforeRoot, afterRoot}, visit)
}

func compare(store *snapstore.Store, c Change, visit func(Change)) error {
	if same(c.Before, c.After) && c.Before.Hash == c.After.Hash {
		return nil
	}
	if listed := c.asListed(); !same(listed.Before, listed.After) {
		visit(listed)
	}
	if c.LeftOut() {
		return nil
	}
	before, err := store.Listing(c.Before)
	if err != nil {
		return err
	}
	after, err := store.Listing(c.After)
	if err != nil {
		return err
	}
	for _, name := range namesIn(before, after) {
		if err := compare(store, Change{join(c.Path, name), find(before, name), find(after, name)}, visit); err != nil {
			return err
		}
	}
	return nil
}

// asListed takes out of c a directory that comes or goes together with files, since
// those files stand for it.
func (c Change) asListed() Change {
	switch {
	case c.LeftOut(), c.Before.IsDir() && c.After.IsDir():
	case c.Before.IsDir() && c.Before.Size > 0:
		c.Before = entry{}
	case c.After.IsDir() && c.After.Size > 0:
		c.After = entry{}
	}
	return c
}

// selection is the paths that a user has named. An empty one is the whole project.
type selection []string

// includes reports whether path is one of them, or is under one.
func (s selection) includes(path string) bool {
	return len(s) == 0 || slices.ContainsFunc(s, func(named string) bool { return isWithin(path, named) })
}

// touches reports whether path is included, or leads to something that is.
func (s selection) touches(path string) bool {
	return s.includes(path) || slices.ContainsFunc(s, func(named string) bool { return isWithin(named, path) })
}

func isWithin(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return dir == "." || ok && (rest == "" || rest[0] == '/')
}
