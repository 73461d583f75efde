package view

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/state/layout"
	"github.com/cgrun/cgrun/pkg/report"
)

// owner says where cgrun keeps the files of the sandbox's user.
func (b *Builder) owner() layout.Owner {
	environ := b.caller.Environ
	return layout.Owner{UID: b.UID, Home: b.Home.Path, StateHome: lookup(environ, "XDG_STATE_HOME"), CacheHome: lookup(environ, "XDG_CACHE_HOME")}
}

// maskOwnDirs keeps cgrun's own directories out of the view, whatever shows them. They hold
// other runs' sockets, records and snapshots, and what other projects' sandboxes keep. A
// sandbox has their owner's uid, and a read-only mount does not stop it from connecting to a
// socket. workDir is where the command starts.
func (b *Builder) maskOwnDirs(workDir string) error {
	dirs := b.owner().Directories()
	// Another of the user's runs may have another $HOME.
	if b.accountHome.IsDir() && b.accountHome.Path != b.Home.Path {
		dirs = append(dirs, layout.Owner{UID: b.UID, Home: b.accountHome.Path}.Directories()...)
	}
	slices.Sort(dirs)
	for _, dir := range slices.Compact(dirs) {
		if p, ok := b.resolveOwnDir(dir); ok {
			if err := b.mask(p, workDir); err != nil {
				return err
			}
		}
	}
	return nil
}

// resolveOwnDir reports false for a path that cgrun cannot be using as a directory.
func (b *Builder) resolveOwnDir(dir string) (hostfs.Resolved, bool) {
	// Anyone can put a link in /tmp.
	if info, err := b.Files.Lstat(dir); err == nil && info.Mode().Type() == fs.ModeSymlink && hostfs.Owner(info) != b.UID && hostfs.Owner(info) != 0 {
		return hostfs.Resolved{}, false
	}
	p, err := b.Files.Resolve(dir)
	return p, err == nil && (p.Info == nil || p.IsDir())
}

// mask covers the host's directory p wherever a bind shows it, and takes out the binds of
// anything inside it.
func (b *Builder) mask(p hostfs.Resolved, workDir string) error {
	for _, e := range b.View.Sorted() {
		if !e.Kind.IsBind() || e.CreatedLater || !hostfs.Within(e.Source, p.Path) {
			continue
		}
		why := fmt.Sprintf("%s is in cgrun's own directory %s, which no sandbox may see", e.Source, p.Path)
		if b.View.Covering(workDir).Path == e.Path {
			return fault.New(report.CodeUnsafe, fault.Dir, why, "work in another directory")
		}
		b.Warnings = append(b.Warnings, why)
		delete(b.View, e.Path)
	}
	for _, e := range b.View.Sorted() {
		if !e.Kind.IsBind() || e.CreatedLater || !hostfs.Within(p.Path, e.Source) {
			continue
		}
		path := filepath.Join(e.Path, strings.TrimPrefix(p.Path, e.Source))
		if b.View.Covering(path).Path != e.Path || p.Info == nil && !b.couldCreate(p.Path) {
			continue
		}
		// The mask is writable, so that a cgrun inside the sandbox can keep its own files there.
		b.View[path] = Entry{Kind: Tmpfs, Path: path, Mode: 0o700, CreatedLater: p.Info == nil}
		b.require(p, fault.Sandbox)
		b.WatchSymlinks(p)
	}
	return nil
}

// couldCreate reports whether the sandbox's user could make a directory at the absent path.
func (b *Builder) couldCreate(path string) bool {
	for {
		path = filepath.Dir(path)
		if info, err := b.Files.Lstat(path); err == nil {
			// Its owner can make a directory writable.
			return info.IsDir() && (b.Files.CanWrite(path) || hostfs.Owner(info) == b.UID && info.Mode()&0o200 == 0 && b.View.Access(path) == Writable)
		}
	}
}

// require has the directory p created before the launch, if it is absent.
func (b *Builder) require(p hostfs.Resolved, field fault.Field) {
	if p.Info == nil {
		b.Missing = append(b.Missing, MissingDir{p.Path, field})
	}
}
