// Package fakehost is for table tests of views. It makes a host whose files exist
// only in memory, and describes a view as lines of text.
package fakehost

import (
	"io/fs"
	"path/filepath"
	"strings"
	"syscall"
	"testing/fstest"

	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
)

// UID owns every file that New makes.
const UID = 1000

// New returns a host with the given files and the directories above them:
//
//	/usr/lib/          a directory
//	/bin -> usr/bin    a symbolic link
//	/etc/hosts         an empty file
//	/opt/tool = #!sh   a file with content, which is executable if it begins with "#!"
func New(files ...string) hostfs.Files {
	tree := fstest.MapFS{}
	add := func(path string, mode fs.FileMode, data string) {
		tree[relative(path)] = &fstest.MapFile{Mode: mode, Data: []byte(data), Sys: &syscall.Stat_t{Uid: UID}}
	}
	for _, line := range files {
		path, content, _ := strings.Cut(line, " = ")
		path, target, isSymlink := strings.Cut(path, " -> ")
		for dir := filepath.Dir(filepath.Clean(path)); dir != "/"; dir = filepath.Dir(dir) {
			add(dir, fs.ModeDir|0o755, "")
		}
		switch {
		case isSymlink:
			add(path, fs.ModeSymlink|0o777, target)
		case strings.HasSuffix(path, "/"):
			add(path, fs.ModeDir|0o755, "")
		case strings.HasPrefix(content, "#!"):
			add(path, 0o755, content)
		default:
			add(path, 0o644, content)
		}
	}
	return hostfs.Files{Reader: reader{tree}}
}

type reader struct{ tree fstest.MapFS }

func relative(path string) string { return filepath.Join(".", path) }

func (r reader) Lstat(path string) (fs.FileInfo, error) {
	info, err := r.tree.Lstat(relative(path))
	if err != nil {
		return nil, &fs.PathError{Op: "lstat", Path: path, Err: syscall.ENOENT}
	}
	return info, nil
}

func (r reader) Readlink(path string) (string, error) { return r.tree.ReadLink(relative(path)) }

// CanWrite allows what the usual user may write.
func (reader) CanWrite(dir string) bool {
	return hostfs.Within(dir, "/home") || hostfs.Within(dir, "/tmp")
}

func (r reader) ReadDir(dir string, limit int) ([]fs.DirEntry, error) {
	entries, err := r.tree.ReadDir(relative(dir))
	return entries[:min(len(entries), limit)], err
}

func (r reader) ReadHead(path string, limit int64) ([]byte, error) {
	resolved, _ := hostfs.Files{Reader: r}.Resolve(path)
	content, err := r.tree.ReadFile(relative(resolved.Path))
	return content[:min(int64(len(content)), limit)], err
}
