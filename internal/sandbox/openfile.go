package sandbox

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
)

// OpenFile is os.OpenFile for a file that is opened outside a sandbox, on behalf
// of a run in dir. It refuses a symbolic link that a sandbox could have made, even
// one that appears between the check and the opening.
func OpenFile(policy Policy, dir, path string, flags int, perm fs.FileMode) (*os.File, error) {
	full, err := absolute(path)
	if err != nil {
		return nil, err
	}
	parent, last := full, ""
	if flags&unix.O_NOFOLLOW != 0 {
		if parent, last = filepath.Split(full); strings.HasSuffix(path, "/") {
			return nil, &fs.PathError{Op: "open", Path: path, Err: unix.EISDIR}
		}
	}
	p, err := hostfs.Real().Resolve(parent)
	if err != nil {
		return nil, err
	}
	p.Path = filepath.Join(p.Path, last)
	if len(p.Symlinks) > 0 {
		dir, _ = absolute(dir)
		if err := newBuilder(policy, Request{Dir: dir, Home: os.Getenv("HOME")}).CheckOutsideFile(p); err != nil {
			return nil, err
		}
	}
	// A descriptor's link in /proc leads to the file itself, which may have no name.
	if slices.ContainsFunc(p.Symlinks, func(symlink hostfs.Symlink) bool { return hostfs.Within(symlink.Path, "/proc") }) {
		return os.OpenFile(path, flags, perm)
	}
	how := unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_SYMLINKS}
	if flags&unix.O_CREAT != 0 {
		how.Mode = uint64(perm)
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, p.Path, &how)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}
