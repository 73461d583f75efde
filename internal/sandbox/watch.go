package sandbox

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
)

const (
	// maxStamps bounds the files that are compared below one watched path.
	maxStamps = 2000
	// maxChanges bounds the report's list.
	maxChanges = 50
)

// A watched path is compared before and after the run, because a mount cannot
// guard a path that is absent and is detached if the host replaces the file.
type watched struct {
	Path string
	// Deep takes in everything below a directory.
	Deep bool
}

func (l *layout) watch(path string, deep bool) {
	if w := (watched{path, deep}); !slices.Contains(l.watched, w) {
		l.watched = append(l.watched, w)
	}
}

// watchLinks watches the links on the way to p that the sandbox can replace,
// since nothing can be mounted on a link.
func (l *layout) watchLinks(p place) {
	for _, step := range p.links {
		if l.view.access(step.path) == writable {
			l.watch(step.path, false)
		}
	}
}

// A stamp tells one state of a file from another without reading it. No
// process can set the times in it, and they expose a reused inode number.
type stamp struct {
	Inode, Size uint64
	Mode        uint16
	Time        unix.StatxTimestamp
	Unreadable  bool
}

// A snapshot has a stamp for each path that exists.
type snapshot map[string]stamp

func takeSnapshot(paths []watched) snapshot {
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
	case absent(err):
	case err != nil:
		s[path] = stamp{Unreadable: true}
	case stat.Mode&unix.S_IFMT != unix.S_IFDIR:
		s[path] = stamp{Inode: stat.Ino, Size: stat.Size, Mode: stat.Mode, Time: stat.Ctime}
	default:
		// A directory's change time moves with its entries, which speak for
		// themselves unless some were left out.
		dir := stamp{Inode: stat.Ino, Mode: stat.Mode, Time: stat.Btime}
		if *budget > 0 {
			children := list(path, *budget)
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

// compare records what has changed since before, and returns the warnings.
func compare(user *pidfdgroup.Credential, paths []watched, before snapshot, record *report.Sandbox) []string {
	var changes []report.Change
	err := as(user, func() error {
		changes = before.changes(takeSnapshot(paths))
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
