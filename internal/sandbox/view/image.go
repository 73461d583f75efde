package view

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/pkg/report"
)

// SetRoot makes the host's directory dir the sandbox's root, in place of the
// host's own system. A refusal calls the directory what.
func (b *Builder) SetRoot(field fault.Field, what, dir string, access Kind) error {
	p, err := b.Files.Resolve(dir)
	if err != nil {
		return fault.New(report.CodeInvalid, field, fmt.Sprintf("%s: %v", what, err), "")
	}
	if !p.IsDir() {
		return fault.New(report.CodeInvalid, field, fmt.Sprintf("%s: %s is not a directory", what, filepath.Clean(dir)), "")
	}
	b.View["/"] = Entry{Kind: access, Path: "/", Source: p.Path, fromImage: access == ReadOnly, AllowsMountPoints: access == Writable}
	return nil
}

// splitImage makes room for the mount points that a read-only root lacks, without
// writing to it. A directory that lacks one is rebuilt, entry by entry, in the
// tmpfs that bwrap starts from, where mount points can be created.
func (b *Builder) splitImage() {
	v := b.View
	for _, e := range v.Sorted() {
		for parent := v.parent(e.Path); parent.fromImage && !b.hasRoomFor(e, parent); parent = v.parent(e.Path) {
			b.splitDir(parent)
		}
	}
	// A file or a symbolic link of the image is left out where a directory is needed.
	for _, e := range v.Sorted() {
		for dir := filepath.Dir(e.Path); dir != "/"; dir = filepath.Dir(dir) {
			if above := v[dir]; above.fromImage && above.IsFile {
				delete(v, dir)
			}
		}
	}
}

// hasRoomFor reports whether the image already has the mount point that e needs.
func (b *Builder) hasRoomFor(e, image Entry) bool {
	if image.IsFile {
		return true
	}
	path := image.hostPath(e.Path)
	if !e.Kind.IsMount() {
		return b.Files.Exists(path)
	}
	p, err := b.Files.Resolve(path)
	return err == nil && len(p.Symlinks) == 0 && p.Info != nil && p.IsDir() != e.IsFile
}

// splitDir replaces the bind of a directory with a bind of each of its entries.
func (b *Builder) splitDir(dir Entry) {
	v := b.View
	v[dir.Path] = Entry{Kind: Dir, Path: dir.Path}
	for _, child := range b.Files.List(dir.Source, MaxMounts+1) {
		e := Entry{
			Kind: ReadOnly, Path: filepath.Join(dir.Path, child.Name()), Source: filepath.Join(dir.Source, child.Name()),
			IsFile: !child.IsDir(), fromImage: true,
		}
		if child.Type() == fs.ModeSymlink {
			text, err := b.Files.Readlink(e.Source)
			if err != nil {
				continue
			}
			e.Kind, e.Source = Symlink, text
		}
		if old, ok := v[e.Path]; !ok || !old.Kind.IsMount() {
			v[e.Path] = e
		}
	}
}

// ResolveInRoot follows the symbolic links of the root that SetRoot chose, as the
// sandbox will. The result is a path of the sandbox.
func (b *Builder) ResolveInRoot(path string) string {
	root, path := b.View["/"].Source, filepath.Join("/", path)
	if b.View.Covering(path).Path != "/" {
		return path
	}
	if host, err := securejoin.SecureJoinVFS(root, path, b.Files); err == nil {
		return filepath.Join("/", strings.TrimPrefix(host, root))
	}
	return path
}

// HostFileAt returns the host's file that the sandbox will have at path. The
// host's /proc stands in for the sandbox's, which has the same files, and the
// host's root directory stands in for the top of any other new file system.
func (b *Builder) HostFileAt(path string) hostfs.Resolved {
	var p hostfs.Resolved
	if e := b.View.Covering(path); e.Kind.IsBind() {
		p, _ = b.Files.Resolve(e.hostPath(path))
	} else if e.Kind == Proc {
		p, _ = b.Files.Resolve(path)
	} else if e.Path == path {
		p, _ = b.Files.Resolve("/")
	}
	return p
}
