package sandbox

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// addImage makes dir the sandbox's root.
func (v view) addImage(what, dir string, access kind) error {
	p, err := locate(dir)
	if err != nil {
		return refuse(fmt.Sprintf("%s: %v", what, err), "")
	}
	if !p.isDir() {
		return refuse(fmt.Sprintf("%s: %s is not a directory", what, filepath.Clean(dir)), "")
	}
	v["/"] = entry{kind: access, path: "/", source: p.path, image: access == readOnly, grows: access == writable}
	return nil
}

// splitImages makes room for the mount points that a read-only root lacks. A
// directory that lacks one is rebuilt from its entries in bwrap's own root,
// which can take it, and the image stays as it is.
func (v view) splitImages() {
	for _, e := range v.sorted() {
		for parent := v.parent(e.path); parent.image && !fits(e, parent); parent = v.parent(e.path) {
			v.split(parent)
		}
	}
	// A link or a file of the image gives way to a directory that is needed.
	for _, e := range v.sorted() {
		for dir := filepath.Dir(e.path); dir != "/"; dir = filepath.Dir(dir) {
			if above := v[dir]; above.image && above.isFile {
				delete(v, dir)
			}
		}
	}
}

// fits reports whether the image already has what e needs.
func fits(e, image entry) bool {
	if image.isFile {
		return true
	}
	path := image.onHost(e.path)
	if !e.kind.isMount() {
		return exists(path)
	}
	p, err := locate(path)
	return err == nil && len(p.links) == 0 && p.info != nil && p.isDir() != e.isFile
}

func (v view) split(dir entry) {
	v[dir.path] = entry{kind: plainDir, path: dir.path}
	for _, child := range list(dir.source, maxMounts+1) {
		e := entry{
			kind: readOnly, path: filepath.Join(dir.path, child.Name()), source: filepath.Join(dir.source, child.Name()),
			isFile: !child.IsDir(), image: true,
		}
		if child.Type() == fs.ModeSymlink {
			text, err := os.Readlink(e.source)
			if err != nil {
				continue
			}
			e.kind, e.source = symlink, text
		}
		if old, ok := v[e.path]; !ok || !old.kind.isMount() {
			v[e.path] = e
		}
	}
}
