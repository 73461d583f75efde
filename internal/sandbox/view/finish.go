package view

import (
	"fmt"
	"path/filepath"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/pkg/report"
)

// Finish completes the view for a command that starts in the sandbox's directory
// dir, and makes sure that bwrap can build it without writing to the host. bwrap
// creates a mount point that is missing, and before 0.12 it follows symbolic
// links out of the sandbox to do so.
func (b *Builder) Finish(dir string) error {
	if path, suspect := b.suspectSymlink(b.Dir); suspect {
		return refuseSymlink(fault.Dir, fault.Dir.String()+": ", path, b.Dir)
	}
	if err := b.maskOwnDirs(dir); err != nil {
		return err
	}
	v := b.View
	v.dropNeedlessHiding(dir)
	b.makeRoomForSymlinks()
	b.splitImage()
	for _, e := range v.Sorted() {
		parent := v.parent(e.Path)
		if !parent.Kind.IsBind() {
			continue
		}
		if e.Kind == Symlink || e.Kind == Dir && (!parent.AllowsMountPoints || b.Files.Exists(parent.hostPath(e.Path))) {
			delete(v, e.Path)
			continue
		}
		if err := b.checkMountPoint(e, parent); err != nil {
			return err
		}
	}
	b.pinParents()
	if len(v) > MaxMounts {
		return fault.New(report.CodeInvalid, fault.Sandbox, fmt.Sprintf("the sandbox needs %d mounts and links, over the limit of %d", len(v), MaxMounts),
			"name a few directories in place of many paths")
	}
	return nil
}

func (b *Builder) checkMountPoint(e, parent Entry) error {
	path := parent.hostPath(e.Path)
	p, err := b.Files.Resolve(path)
	switch {
	case err != nil:
		return fault.New(report.CodeInvalid, e.field(), fmt.Sprintf("cannot mount on %s: %v", e.Path, err), "")
	case len(p.Symlinks) > 0:
		return fault.New(report.CodeUnsafe, e.field(), fmt.Sprintf("cannot mount on %s: %s is a link", e.Path, p.Symlinks[0].Path), "remove the link")
	case p.Info == nil && !parent.AllowsMountPoints && !e.CreatedLater:
		return fault.New(report.CodeInvalid, e.field(), fmt.Sprintf("cannot mount on %s: %s does not exist", e.Path, path),
			"create it first, since cgrun leaves no placeholder behind")
	}
	return nil
}

// pinParents makes a mount point of every directory between a writable mount and
// a more restricted one inside it. A mount follows its directory through a
// rename, so the sandbox could otherwise move a parent aside and create the
// protected path again. A mount point cannot be renamed.
func (b *Builder) pinParents() {
	v := b.View
	for _, e := range v.Sorted() {
		parent := v.parent(e.Path)
		if e.Kind == Writable || !e.Kind.IsMount() || parent.Kind != Writable || parent.AllowsMountPoints {
			continue
		}
		for dir := filepath.Dir(e.Path); dir != parent.Path; dir = filepath.Dir(dir) {
			source := parent.hostPath(dir)
			v.Add(Entry{Kind: Writable, Path: dir, Source: source, CreatedLater: e.CreatedLater && !b.Files.Exists(source)})
		}
	}
}

// dropNeedlessHiding removes the entries that hide a path which nothing shows,
// since their mount points would give away its name. Those above dir stay,
// because the command must be able to enter dir.
func (v View) dropNeedlessHiding(dir string) {
	for _, e := range v.Sorted() {
		if parent := v.parent(e.Path).Kind; e.Kind == Hidden && !hostfs.Within(dir, e.Path) && (parent == "" || parent == Tmpfs || parent == Hidden) {
			delete(v, e.Path)
		}
	}
}

// field returns the field of the policy that asked for e.
func (e Entry) field() fault.Field {
	if e.fromPolicy {
		return e.Kind.field()
	}
	return fault.Sandbox
}
