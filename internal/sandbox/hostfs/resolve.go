package hostfs

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"syscall"
)

// maxSymlinks is the kernel's own bound on one lookup.
const maxSymlinks = 40

// Resolved is where a path leads on the host.
type Resolved struct {
	// Path has no symbolic link in it, even if it does not exist.
	Path string
	// Info is nil if nothing is there.
	Info fs.FileInfo
	// Symlinks were followed on the way, in this order.
	Symlinks []Symlink
}

// Symlink is a symbolic link at Path whose content is Target.
type Symlink struct{ Path, Target string }

// Resolve follows an absolute path as the kernel would. Unlike
// filepath.EvalSymlinks it accepts a path that is absent, and it records the
// symbolic links, so that the caller can ask who could have written them.
func (f Files) Resolve(path string) (Resolved, error) {
	p := Resolved{Path: "/"}
	for rest := path; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(p.Path, name)
		if next == p.Path {
			continue
		}
		info, err := f.Lstat(next)
		if IsAbsent(err) {
			// A ".." in the rest must not lead back out, to a path that was never resolved.
			return Resolved{Path: filepath.Join(next, filepath.Clean("/"+rest)), Symlinks: p.Symlinks}, nil
		}
		if err != nil {
			return Resolved{Path: next, Symlinks: p.Symlinks}, err
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			p.Path, p.Info = next, info
			continue
		}
		target, err := f.Readlink(next)
		if err == nil && len(p.Symlinks) == maxSymlinks {
			err = &fs.PathError{Op: "follow", Path: path, Err: syscall.ELOOP}
		}
		if err != nil {
			return Resolved{Path: next, Symlinks: p.Symlinks}, err
		}
		p.Symlinks = append(p.Symlinks, Symlink{next, target})
		rest = target + "/" + rest
		if filepath.IsAbs(target) {
			p.Path, p.Info = "/", nil
		}
	}
	if p.Info != nil {
		return p, nil
	}
	var err error
	p.Info, err = f.Lstat(p.Path)
	return p, err
}

// IsDir reports whether a directory is there.
func (p Resolved) IsDir() bool { return p.Info != nil && p.Info.IsDir() }

// IsFile reports whether a regular file is there.
func (p Resolved) IsFile() bool { return p.Info != nil && p.Info.Mode().IsRegular() }

// IsAbsent reports whether err says that nothing is at a path.
func IsAbsent(err error) bool {
	return errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ENOTDIR)
}

// Abs makes path absolute, starting from dir. It does not clean the result,
// because ".." after a symbolic link does not lead to the link's directory.
func Abs(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

// Within reports whether the clean path is dir or lies below it.
func Within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}
