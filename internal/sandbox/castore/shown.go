package castore

import (
	"slices"

	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/view"
)

// A shownFile is one that the sandbox has at path, and the host at source. Neither has a symbolic link in it.
type shownFile struct{ path, source string }

// isHosts reports whether the file has the same name on both sides, which an image's has not.
func (f shownFile) isHosts() bool { return f.path == f.source }

// findShown returns the file or directory of the host's that a path leads to in the sandbox.
func (s *Store) findShown(path string) (shownFile, bool) {
	b := s.builder
	if b.View["/"].Kind.IsBind() {
		path = b.ResolveInRoot(path)
	} else {
		isMissing := func(symlink hostfs.Symlink) bool {
			return b.View.Access(symlink.Path) == view.Hidden && b.View[symlink.Path].Kind != view.Symlink
		}
		p, err := b.Files.Resolve(path)
		if err != nil || slices.ContainsFunc(p.Symlinks, isMissing) {
			return shownFile{}, false
		}
		path = p.Path
	}
	source := b.HostFileAt(path)
	return shownFile{path, source.Path}, b.View.Covering(path).Kind.IsBind() && source.Info != nil && len(source.Symlinks) == 0
}

// findReplaceable is findShown for a file that is to be covered with a copy. That leaves
// out the project's files, which the command must be able to change and remove. It finds
// no file twice, since a copy is not the host's.
func (s *Store) findReplaceable(path string) (shownFile, bool) {
	shown, ok := s.findShown(path)
	if !ok {
		return shownFile{}, false
	}
	mount := s.builder.View.Covering(shown.path)
	return shown, mount.Kind == view.ReadOnly || mount.Path == "/"
}
