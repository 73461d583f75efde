// Package hostfs is how the sandbox's packages look at the host's files.
//
// The packages that turn a policy into mounts read the host only through a
// [Files], so a test can give them a host that exists only in memory. Any file
// may have been written by an earlier sandbox, so every read here is bounded
// and none can block.
package hostfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// Reader is the ways in which the host's files are read. Paths are absolute.
type Reader interface {
	// Lstat and Readlink are as in package os.
	Lstat(path string) (fs.FileInfo, error)
	Readlink(path string) (string, error)
	// ReadDir returns at most limit entries of a directory, in no order. It
	// fails if dir is a symbolic link.
	ReadDir(dir string, limit int) ([]fs.DirEntry, error)
	// ReadHead returns at most limit bytes from the start of a regular file.
	ReadHead(path string, limit int64) ([]byte, error)
	// CanWrite reports whether this process may create files in dir.
	CanWrite(dir string) bool
}

// Files adds the usual questions about a path to a Reader.
type Files struct{ Reader }

// Real returns this host's files.
func Real() Files { return Files{realReader{}} }

// Exists reports whether anything is at path, even a broken symbolic link.
func (f Files) Exists(path string) bool {
	_, err := f.Lstat(path)
	return err == nil
}

// List is ReadDir for a caller to whom an unreadable directory is an empty one.
func (f Files) List(dir string, limit int) []fs.DirEntry {
	entries, _ := f.ReadDir(dir, limit)
	return entries
}

// CheckRootOnly returns an error unless only root can change path and every
// directory above it.
func (f Files) CheckRootOnly(path string) error {
	for ; ; path = filepath.Dir(path) {
		info, err := f.Lstat(path)
		switch {
		case err != nil:
			return err
		case Owner(info) != 0:
			return fmt.Errorf("%s belongs to uid %d, not to root", path, Owner(info))
		case info.Mode()&0o022 != 0:
			return fmt.Errorf("%s can be written by others than root", path)
		case path == "/":
			return nil
		}
	}
}

// Owner returns a file's uid, or -1 if it is not known.
func Owner(info fs.FileInfo) int {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return int(stat.Uid)
	}
	return -1
}

type realReader struct{}

func (realReader) Lstat(path string) (fs.FileInfo, error) { return os.Lstat(path) }
func (realReader) Readlink(path string) (string, error)   { return os.Readlink(path) }

func (realReader) CanWrite(dir string) bool {
	return unix.Faccessat(unix.AT_FDCWD, dir, unix.W_OK|unix.X_OK, unix.AT_EACCESS) == nil
}

// ReadHead opens without blocking, since a sandbox may have left a FIFO at path.
func (realReader) ReadHead(path string, limit int64) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, &fs.PathError{Op: "read", Path: path, Err: errors.New("not a regular file")}
	}
	head := make([]byte, min(limit, info.Size()))
	n, err := file.ReadAt(head, 0)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return head[:n], err
}

func (realReader) ReadDir(dir string, limit int) ([]fs.DirEntry, error) {
	file, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.ReadDir(limit)
}
