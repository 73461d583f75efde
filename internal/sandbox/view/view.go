package view

import (
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/pkg/report"
)

// MaxMounts keeps within bwrap's 9000 arguments and the usual 1024 descriptors.
// bwrap's time grows with the square of the count.
const MaxMounts = 800

// Kind is the kind of thing at a path of the sandbox. The values of the mounts
// appear in reports.
type Kind string

// All but the last two kinds are mounts.
const (
	ReadOnly Kind = "ro"     // a bind of the host's files
	Writable Kind = "rw"     // likewise
	Hidden   Kind = "hidden" // an empty, read-only file or directory
	Tmpfs    Kind = "tmpfs"
	OwnFile  Kind = "file" // a file that only this sandbox has
	Proc     Kind = "proc"
	Dev      Kind = "dev"
	Mqueue   Kind = "mqueue"
	Cgroup   Kind = "cgroup" // the sandbox's own cgroup, read-only
	Symlink  Kind = "symlink"
	Dir      Kind = "dir"
)

// IsBind reports whether k shows files of the host.
func (k Kind) IsBind() bool { return k == ReadOnly || k == Writable }

// IsMount reports whether k covers whatever was at its path.
func (k Kind) IsMount() bool { return k != "" && k != Symlink && k != Dir }

// An Entry is one thing to make in the sandbox's file system.
type Entry struct {
	Kind Kind
	Path string
	// Source is a bind's path on the host, a symbolic link's target or a file's content.
	Source string
	IsFile bool
	// Mode and Size are for a tmpfs. Zero leaves them to bwrap.
	Mode fs.FileMode
	Size int64
	// RemountReadOnly makes the mount read-only once everything below it is in place.
	RemountReadOnly bool
	// Devices lets the device files in a writable bind be opened.
	Devices bool
	// AllowsMountPoints lets bwrap create missing mount points in this bind, and
	// so on the host.
	AllowsMountPoints bool
	// CreatedLater means that Source does not exist yet, but will at the launch. Only
	// such a bind, which is the run's own, may show something in cgrun's directories.
	CreatedLater bool

	// fromPolicy means that the policy names this path, so no default replaces it.
	fromPolicy bool
	// fromImage means that the entry is part of a read-only root other than the host's.
	fromImage bool
}

// A View is the sandbox's file system, by path. The host's files appear at their
// real paths, and the symbolic links that lead there are made again in the
// sandbox. So a file has one entry, by whatever name it was asked for.
type View map[string]Entry

// Bind returns an entry for p at its own path.
func Bind(k Kind, p hostfs.Resolved) Entry {
	return Entry{Kind: k, Path: p.Path, Source: p.Path, IsFile: !p.IsDir()}
}

// Add puts e in the view. It does not replace an entry that the policy asked for,
// and only a mount replaces a mount.
func (v View) Add(e Entry) {
	if old := v[e.Path]; !old.fromPolicy && (e.Kind.IsMount() || !old.Kind.IsMount()) {
		v[e.Path] = e
	}
}

// AddSymlinks adds the symbolic links that lead to p.
func (v View) AddSymlinks(p hostfs.Resolved) {
	for _, symlink := range p.Symlinks {
		v.Add(Entry{Kind: Symlink, Path: symlink.Path, Source: symlink.Target})
	}
}

// Covering returns the mount that path lies in. The zero entry stands for the
// empty root that bwrap starts from.
func (v View) Covering(path string) Entry {
	for {
		if e, ok := v[path]; ok && e.Kind.IsMount() {
			return e
		}
		if path == "/" {
			return Entry{}
		}
		path = filepath.Dir(path)
	}
}

// parent returns the mount that holds the mount point of path.
func (v View) parent(path string) Entry {
	if path == "/" {
		return Entry{}
	}
	return v.Covering(filepath.Dir(path))
}

// hostPath returns the host's name for a path that lies in the bind e.
func (e Entry) hostPath(path string) string {
	return filepath.Join(e.Source, strings.TrimPrefix(path, e.Path))
}

// Access says how a path of the host appears at the same path in the sandbox:
// ReadOnly, Writable or Hidden.
func (v View) Access(path string) Kind {
	if e := v.Covering(path); e.Kind.IsBind() && e.Source == e.Path {
		return e.Kind
	}
	return Hidden
}

// isForeign reports whether path shows some other path of the host.
func (v View) isForeign(path string) bool {
	e := v.Covering(path)
	return e.Kind.IsBind() && e.Source != e.Path
}

// IsConcealed reports whether the policy covers path, as hidden or with a tmpfs.
func (v View) IsConcealed(path string) bool {
	e := v.Covering(path)
	return e.fromPolicy && !e.Kind.IsBind()
}

// Show makes p readable, unless it already is or the policy conceals it.
func (v View) Show(p hostfs.Resolved) {
	if p.Info == nil || v.IsConcealed(p.Path) {
		return
	}
	if v.Access(p.Path) == Hidden && !v.isPrivate(p.Path) {
		v.Add(Bind(ReadOnly, p))
	}
	v.AddSymlinks(p)
}

// isPrivate reports whether the sandbox has its own version of exactly path.
func (v View) isPrivate(path string) bool {
	e, ok := v[path]
	return ok && e.Kind.IsMount() && !e.Kind.IsBind()
}

// hasBelow reports whether the view has an entry inside dir.
func (v View) hasBelow(dir string) bool {
	for path := range v {
		if path != dir && hostfs.Within(path, dir) {
			return true
		}
	}
	return false
}

// Sorted returns the entries, parents first.
func (v View) Sorted() []Entry {
	entries := make([]Entry, 0, len(v))
	for _, path := range slices.Sorted(maps.Keys(v)) {
		entries = append(entries, v[path])
	}
	return entries
}

// Report lists the mounts, parents first.
func (v View) Report() []report.Mount {
	var mounts []report.Mount
	for _, e := range v.Sorted() {
		if !e.Kind.IsMount() {
			continue
		}
		m := report.Mount{Path: e.Path, Kind: string(e.Kind)}
		if e.Kind.IsBind() && e.Source != e.Path {
			m.Source = e.Source
		}
		mounts = append(mounts, m)
	}
	return mounts
}

// RemoveTree removes the entries at and below path.
func (v View) RemoveTree(path string) {
	maps.DeleteFunc(v, func(below string, _ Entry) bool { return hostfs.Within(below, path) })
}
