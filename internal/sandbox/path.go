package sandbox

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// maxLinks is the kernel's own bound on one lookup.
const maxLinks = 40

// A place is where a path leads on the host.
type place struct {
	// path has no link in it, even if it does not exist.
	path string
	// info is nil if nothing is there.
	info fs.FileInfo
	// links were followed on the way, in this order.
	links []link
}

type link struct{ path, text string }

// locate follows an absolute path as the kernel would. Unlike
// filepath.EvalSymlinks it keeps the links, since who could have written one
// decides whether it is believed, and it accepts a path that is absent.
func locate(path string) (place, error) {
	p := place{path: "/"}
	for rest := path; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(p.path, name)
		if next == p.path {
			continue
		}
		info, err := os.Lstat(next)
		if absent(err) {
			// The rest may not climb back out to a path that was never looked at.
			return place{path: filepath.Join(next, filepath.Clean("/"+rest)), links: p.links}, nil
		}
		if err != nil {
			return place{path: next, links: p.links}, err
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			p.path, p.info = next, info
			continue
		}
		text, err := os.Readlink(next)
		if err == nil && len(p.links) == maxLinks {
			err = &fs.PathError{Op: "follow", Path: path, Err: syscall.ELOOP}
		}
		if err != nil {
			return place{path: next, links: p.links}, err
		}
		p.links = append(p.links, link{next, text})
		rest = text + "/" + rest
		if filepath.IsAbs(text) {
			p.path, p.info = "/", nil
		}
	}
	if p.info != nil {
		return p, nil
	}
	var err error
	p.info, err = os.Lstat(p.path)
	return p, err
}

func (p place) isDir() bool  { return p.info != nil && p.info.IsDir() }
func (p place) isFile() bool { return p.info != nil && p.info.Mode().IsRegular() }

func absent(err error) bool {
	return errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ENOTDIR)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// from makes path absolute. It does not clean it, because ".." after a link
// is not the link's directory.
func from(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

// within reports whether the clean path is dir or lies below it.
func within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

func ownerOf(info fs.FileInfo) int {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return int(stat.Uid)
	}
	return -1
}

// readHead returns at most limit bytes of a regular file. A sandbox may have
// left a FIFO in its place, so it never blocks.
func readHead(path string, limit int64) ([]byte, error) {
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

// list returns at most limit entries of a directory, in no order, and none if
// it cannot be read.
func list(dir string, limit int) []fs.DirEntry {
	entries, _ := readDir(dir, limit)
	return entries
}

func readDir(dir string, limit int) ([]fs.DirEntry, error) {
	file, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.ReadDir(limit)
}
