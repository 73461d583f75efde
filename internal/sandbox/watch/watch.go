// Package watch notices changes to the paths that a sandbox must not change and
// that no mount can fully protect. It compares them before and after the run.
package watch

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/sandbox/fsuser"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/view"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
)

const (
	// maxStamps bounds the files that are compared below one watched path.
	maxStamps = 2000
	// maxChanges bounds the report's list.
	maxChanges = 50
)

// Baseline is the state of the watched paths before a run. It can be sent to
// another process.
type Baseline struct {
	Paths  []view.Watched
	Stamps snapshot
}

// Start records the state of paths.
func Start(paths []view.Watched) Baseline { return Baseline{paths, takeSnapshot(paths)} }

// A stamp tells one state of a file from another without reading it. Time is
// the change time or the birth time, which a process cannot set. It also tells a
// new file from an old one with the same inode number.
type stamp struct {
	Inode, Size uint64
	Mode        uint16
	Time        unix.StatxTimestamp
	Unreadable  bool
}

// A snapshot has a stamp for each path that exists.
type snapshot map[string]stamp

func takeSnapshot(paths []view.Watched) snapshot {
	s := snapshot{}
	for _, w := range paths {
		budget := 0
		if w.Deep {
			budget = maxStamps
		}
		s.add(w.Path, &budget)
	}
	return s
}

func (s snapshot) add(path string, budget *int) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat)
	switch {
	case hostfs.IsAbsent(err):
	case err != nil:
		s[path] = stamp{Unreadable: true}
	case stat.Mode&unix.S_IFMT != unix.S_IFDIR:
		s[path] = stamp{Inode: stat.Ino, Size: stat.Size, Mode: stat.Mode, Time: stat.Ctime}
	default:
		// A directory's change time moves whenever an entry does. The entries have
		// stamps of their own, so that time is used only if some had to be left out.
		dir := stamp{Inode: stat.Ino, Mode: stat.Mode, Time: stat.Btime}
		if *budget > 0 {
			children := hostfs.Real().List(path, *budget)
			if *budget -= len(children); *budget == 0 {
				dir.Time = stat.Ctime
			}
			for _, child := range children {
				s.add(filepath.Join(path, child.Name()), budget)
			}
		}
		s[path] = dir
	}
}

// changes lists how after differs from s, by path.
func (s snapshot) changes(after snapshot) []report.Change {
	var changes []report.Change
	note := func(path, kind string) {
		changes = append(changes, report.Change{Path: path, Kind: kind})
	}
	for path, now := range after {
		if was, ok := s[path]; !ok {
			note(path, "created")
		} else if was != now {
			note(path, "modified")
		}
	}
	for path := range s {
		if _, ok := after[path]; !ok {
			note(path, "removed")
		}
	}
	slices.SortFunc(changes, func(a, b report.Change) int { return cmp.Compare(a.Path, b.Path) })
	return changes
}

// Compare adds the paths that have changed to record, and returns the warnings.
// It looks at the files with the rights of user, if that is not nil.
func (b Baseline) Compare(user *pidfdgroup.Credential, record *report.Sandbox) []string {
	var changes []report.Change
	err := fsuser.As(user, func() error {
		changes = b.Stamps.changes(takeSnapshot(b.Paths))
		return nil
	})
	if err != nil {
		return []string{"cannot tell whether protected paths changed: " + err.Error()}
	}
	record.Changed, record.ChangedTotal = changes[:min(len(changes), maxChanges)], len(changes)
	if len(changes) == 0 {
		return nil
	}
	return []string{changeWarning(changes)}
}

// changeWarning names the first few changes in one line.
func changeWarning(changes []report.Change) string {
	const named = 5
	var parts []string
	for _, c := range changes[:min(len(changes), named)] {
		parts = append(parts, fmt.Sprintf("%q %s", c.Path, c.Kind))
	}
	if len(changes) > named {
		parts = append(parts, fmt.Sprintf("and %d more", len(changes)-named))
	}
	return "protected paths changed during the run; check them before you use the project: " + strings.Join(parts, ", ")
}
