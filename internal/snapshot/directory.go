package snapshot

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/state/snapstore"
)

type entry = snapstore.Entry

// The permissions that a file's owner needs.
const (
	toRead   = unix.S_IRUSR
	toList   = unix.S_IRUSR | unix.S_IXUSR
	toChange = unix.S_IRWXU
)

// directory is the descriptor of an open directory.
type directory int

// openParent opens the directory that holds the project. The project is then an entry like
// any other, which the run may have removed or replaced.
func openParent(project string) (directory, error) {
	const flags = unix.O_PATH | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	parent := filepath.Dir(project)
	fd, err := unix.Open("/", flags, 0)
	for name := range strings.FieldsFuncSeq(parent, func(c rune) bool { return c == '/' }) {
		if err != nil {
			break
		}
		above := fd
		fd, err = unix.Openat(above, name, flags, 0)
		unix.Close(above)
	}
	return directory(fd), pathError("open", parent, err)
}

func (d directory) close() { unix.Close(int(d)) }

func (d directory) lstat(name string, stat *unix.Stat_t) error {
	return unix.Fstatat(int(d), name, stat, unix.AT_SYMLINK_NOFOLLOW)
}

// names returns the directory's names, sorted. buffer is for the kernel's answer.
func (d directory) names(buffer []byte) (names []string, err error) {
	for {
		n, err := unix.Getdents(int(d), buffer)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return nil, err
		case n == 0:
			slices.Sort(names)
			// A name that is replaced meanwhile may come twice.
			return slices.Compact(names), nil
		default:
			_, _, names = unix.ParseDirent(buffer[:n], -1, names)
		}
	}
}

func (d directory) readlink(name string) (string, error) {
	var target [unix.PathMax]byte
	n, err := unix.Readlinkat(int(d), name, target[:])
	return string(target[:max(n, 0)]), err
}

// open opens e for reading. If e is the caller's own and lacks the permissions in need, it
// has them until done is called, which closes nothing. Otherwise "chmod 0" would put a file
// beyond the reach of a snapshot and of an undo.
func (d directory) open(e entry, need uint32) (fd int, done func(), err error) {
	flags := unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC
	if e.Type() == unix.S_IFDIR {
		flags |= unix.O_DIRECTORY
	}
	done = func() {}
	if e.Mode&need != need && e.UID != 0 && int(e.UID) == os.Geteuid() {
		done = d.lendPermissions(e, need)
	}
	if fd, err = unix.Openat(int(d), e.Name, flags, 0); err != nil {
		done()
	}
	return fd, done, err
}

// lendPermissions leaves any failure for the open that follows to report.
func (d directory) lendPermissions(e entry, need uint32) (takeBack func()) {
	fd, err := unix.Openat(int(d), e.Name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return func() {}
	}
	// Before Linux 6.6 this is the only chmod that neither follows a link nor needs read access.
	self := "/proc/self/fd/" + strconv.Itoa(fd)
	var stat unix.Stat_t
	lent := unix.Fstat(fd, &stat) == nil && stat.Mode == e.Mode && unix.Chmod(self, e.Permissions()|need) == nil
	return func() {
		if lent {
			_ = unix.Chmod(self, e.Permissions())
		}
		unix.Close(fd)
	}
}

// within calls work with the subdirectory e open.
func (d directory) within(e entry, need uint32, work func(directory) error) error {
	fd, done, err := d.open(e, need)
	if err != nil {
		return err
	}
	defer done()
	defer unix.Close(fd)
	return work(directory(fd))
}

// join returns the path of an entry. Paths are relative to the project, which is ".",
// and its parent is "".
func join(dir, name string) string {
	switch dir {
	case "":
		return "."
	case ".":
		return name
	}
	return dir + "/" + name
}

// find returns the entry with that name in a listing, or the zero entry.
func find(entries []entry, name string) entry {
	if i, found := slices.BinarySearchFunc(entries, name, func(e entry, name string) int { return strings.Compare(e.Name, name) }); found {
		return entries[i]
	}
	return entry{}
}

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}
