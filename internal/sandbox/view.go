package sandbox

import (
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/pkg/report"
)

// maxMounts keeps within bwrap's 9000 arguments and the usual 1024
// descriptors. bwrap's time grows with the square of the count.
const maxMounts = 800

// A kind is what is at a path of the sandbox. The first four are also the
// flags' names, and all but the last two are mounts.
type kind string

const (
	readOnly kind = "ro"
	writable kind = "rw"
	hidden   kind = "hidden"
	tmpfs    kind = "tmpfs"
	ownFile  kind = "file"
	procfs   kind = "proc"
	devices  kind = "dev"
	mqueue   kind = "mqueue"
	symlink  kind = "link"
	plainDir kind = "dir"
)

func (k kind) isBind() bool  { return k == readOnly || k == writable }
func (k kind) isMount() bool { return k != "" && k != symlink && k != plainDir }

func (k kind) flag() string {
	if k == hidden {
		return "--hide"
	}
	return "--" + string(k)
}

// An entry is one thing to make in the sandbox's file system.
type entry struct {
	kind kind
	path string
	// source is a bind's path on the host, a link's text or a file's content.
	source string
	isFile bool
	// mode and size are a tmpfs's; zero is bwrap's default.
	mode fs.FileMode
	size int64
	// sealed is made read-only once everything below it is in place.
	sealed bool
	// named was asked for by the caller, and so is never overruled.
	named bool
	// image is part of another root, whose gaps can be filled by splitting it.
	image bool
	// grows lets bwrap make mount points in this bind, on the host.
	grows bool
	// expected does not exist yet, but will.
	expected bool
}

// A view is the sandbox's file system, by path. The host's files appear at
// their real paths, with the links that lead there made again, so that one
// file has one entry however it was named.
type view map[string]entry

func bind(k kind, p place) entry {
	return entry{kind: k, path: p.path, source: p.path, isFile: !p.isDir()}
}

// add puts e in place of whatever default was there.
func (v view) add(e entry) {
	if old := v[e.path]; !old.named && (e.kind.isMount() || !old.kind.isMount()) {
		v[e.path] = e
	}
}

func (v view) addLinks(p place) {
	for _, l := range p.links {
		v.add(entry{kind: symlink, path: l.path, source: l.text})
	}
}

// covering returns the mount that path lies in. The zero entry stands for the
// empty root that bwrap starts from.
func (v view) covering(path string) entry {
	for {
		if e, ok := v[path]; ok && e.kind.isMount() {
			return e
		}
		if path == "/" {
			return entry{}
		}
		path = filepath.Dir(path)
	}
}

// parent returns the mount that holds the mount point of path.
func (v view) parent(path string) entry {
	if path == "/" {
		return entry{}
	}
	return v.covering(filepath.Dir(path))
}

// onHost returns the host's name for a path that lies in the bind e.
func (e entry) onHost(path string) string {
	return filepath.Join(e.source, strings.TrimPrefix(path, e.path))
}

// access says how the host's own path appears: readOnly, writable or hidden.
func (v view) access(path string) kind {
	if e := v.covering(path); e.kind.isBind() && e.source == e.path {
		return e.kind
	}
	return hidden
}

// isForeign reports whether path shows some other path of the host.
func (v view) isForeign(path string) bool {
	e := v.covering(path)
	return e.kind.isBind() && e.source != e.path
}

// concealed reports whether the caller asked for path to be out of sight.
func (v view) concealed(path string) bool {
	e := v.covering(path)
	return e.named && !e.kind.isBind()
}

// show makes p readable, unless it is already or the caller concealed it.
func (v view) show(p place) {
	if p.info == nil || v.concealed(p.path) {
		return
	}
	if v.access(p.path) == hidden && !v.isPrivate(p.path) {
		v.add(bind(readOnly, p))
	}
	v.addLinks(p)
}

// isPrivate reports whether the sandbox has its own version of exactly path.
func (v view) isPrivate(path string) bool {
	e, ok := v[path]
	return ok && e.kind.isMount() && !e.kind.isBind()
}

// pin makes a mount point of every directory between a writable mount and a
// narrower one inside it. A mount follows its directory through a rename, so
// without this the path could be moved aside and made anew; a mount point
// cannot be renamed.
func (v view) pin() {
	for _, e := range v.sorted() {
		parent := v.parent(e.path)
		if e.kind == writable || !e.kind.isMount() || parent.kind != writable || parent.grows {
			continue
		}
		for dir := filepath.Dir(e.path); dir != parent.path; dir = filepath.Dir(dir) {
			v.add(entry{kind: writable, path: dir, source: parent.onHost(dir)})
		}
	}
}

// sorted returns the entries, parents first.
func (v view) sorted() []entry {
	entries := make([]entry, 0, len(v))
	for _, path := range slices.Sorted(maps.Keys(v)) {
		entries = append(entries, v[path])
	}
	return entries
}

// settle makes sure that bwrap can build the view without writing to the host.
// bwrap creates a mount point that is missing, and before 0.12 follows links
// out of the sandbox to do so.
func (v view) settle() error {
	v.splitImages()
	for _, e := range v.sorted() {
		parent := v.parent(e.path)
		if !parent.kind.isBind() {
			continue
		}
		if e.kind == symlink || e.kind == plainDir && (!parent.grows || exists(parent.onHost(e.path))) {
			delete(v, e.path)
			continue
		}
		if err := checkMountPoint(e, parent); err != nil {
			return err
		}
	}
	v.pin()
	if len(v) > maxMounts {
		return refuse(fmt.Sprintf("the sandbox needs %d mounts and links, over the limit of %d", len(v), maxMounts),
			"name a few directories in place of many paths")
	}
	return nil
}

func checkMountPoint(e, parent entry) error {
	path := parent.onHost(e.path)
	p, err := locate(path)
	switch {
	case err != nil:
		return refuse(fmt.Sprintf("cannot mount on %s: %v", e.path, err), "")
	case len(p.links) > 0:
		return refuse(fmt.Sprintf("cannot mount on %s: %s is a link", e.path, p.links[0].path), "remove the link")
	case p.info == nil && !parent.grows && !e.expected:
		return refuse(fmt.Sprintf("cannot mount on %s: %s does not exist", e.path, path),
			"create it first, since cgrun leaves no placeholder behind")
	}
	return nil
}

func (v view) report() []report.Mount {
	var mounts []report.Mount
	for _, e := range v.sorted() {
		if !e.kind.isMount() {
			continue
		}
		m := report.Mount{Path: e.path, Kind: string(e.kind)}
		if e.kind.isBind() && e.source != e.path {
			m.Source = e.source
		}
		mounts = append(mounts, m)
	}
	return mounts
}

func refuse(cause, remedy string) error {
	return &report.Error{Cause: cause, Remedy: remedy}
}
