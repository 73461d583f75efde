package scope

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	eventsFile      = "cgroup.events"
	killFile        = "cgroup.kill"
	freezeFile      = "cgroup.freeze"
	procsFile       = "cgroup.procs"
	controllersFile = "cgroup.controllers"
	subtreeFile     = "cgroup.subtree_control"

	notePrefix = "user.cgrun."
	// maxNote is the kernel's bound on one extended attribute.
	maxNote = 64 << 10
)

// Cgroup is a descriptor of one cgroup v2 directory. It never comes to mean a
// later cgroup of the same name. A cgroup that has been removed reads as
// empty, since the kernel removes only empty ones.
//
// Its methods may be called concurrently, except Close.
type Cgroup struct {
	dir  *os.File
	path string
	// These files are opened in advance ("pinned") for the teardown, or are nil.
	// The kernel checks permission only when a file is opened, so they still work
	// after a change of user or of the files' modes.
	events, kill, freeze, cpuMax, ioMax *os.File
	// throttledLeaves is nil except in the Payload of a Scope.
	throttledLeaves *leafList
}

// Open opens a directory of a cgroup2 file system.
func Open(dir string) (*Cgroup, error) {
	dir, err := cgroupDirectory(dir)
	if err != nil {
		return nil, err
	}
	mounts, err := cgroupMounts()
	if err != nil {
		return nil, err
	}
	return openCgroup(dir, pathOf(mounts, dir))
}

// Hierarchy opens the highest cgroup that the caller can see above its own.
func Hierarchy() (*Cgroup, error) {
	at, err := locate()
	if err != nil {
		return nil, err
	}
	return openCgroup(at.Mount.Dir, at.Mount.Root)
}

func openCgroup(dir, cgroupPath string) (*Cgroup, error) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	return &Cgroup{dir: os.NewFile(uintptr(fd), dir), path: cgroupPath}, nil
}

// Path is the cgroup's name as /proc/PID/cgroup gives it. It is for messages.
func (c *Cgroup) Path() string { return c.path }

// Dir is the open directory, as CLONE_INTO_CGROUP takes it; its Name is the
// directory's place in the file system. It stays the Cgroup's to close.
func (c *Cgroup) Dir() *os.File { return c.dir }

// Child opens the cgroup of that name directly below c.
func (c *Cgroup) Child(name string) (*Cgroup, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	dir, err := c.openFile(name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	return &Cgroup{dir: dir, path: join(c.path, name)}, nil
}

// join joins a path for messages, and cuts it short beyond PATH_MAX. A command
// can nest cgroups without end, and their full paths would take quadratic memory.
func join(dir, name string) string {
	if len(dir) > unix.PathMax {
		dir = dir[:unix.PathMax] + "…"
	}
	return path.Join(dir, name)
}

func checkName(name string) error {
	if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\n") {
		return fmt.Errorf("%q cannot name a cgroup", name)
	}
	return nil
}

// makeChild creates a cgroup that anyone may read, whatever the umask.
func (c *Cgroup) makeChild(name string) (*Cgroup, error) { return c.makeChildWithMode(name, 0o755) }

// makeScopeRoot is makeChild with the sticky bit. That bit is the only mark that a
// directory can have from the moment it exists, so it tells whoever lists the runs
// that a scope which is still being set up is cgrun's.
func (c *Cgroup) makeScopeRoot(name string) (*Cgroup, error) {
	return c.makeChildWithMode(name, unix.S_ISVTX|0o755)
}

func (c *Cgroup) makeChildWithMode(name string, mode uint32) (*Cgroup, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	if err := unix.Mkdirat(c.fd(), name, mode); err != nil {
		return nil, c.failed("mkdir", name, err)
	}
	child, err := c.Child(name)
	if err == nil {
		if err = child.failed("chmod", "", unix.Fchmod(child.fd(), mode)); err == nil {
			return child, nil
		}
		_ = child.Close()
	}
	_ = unix.Unlinkat(c.fd(), name, unix.AT_REMOVEDIR)
	return nil, err
}

// pin opens the files that a teardown needs.
func (c *Cgroup) pin() (err error) {
	if c.events, err = c.openFile(eventsFile, unix.O_RDONLY); err != nil {
		return err
	}
	if c.kill, err = c.openFile(killFile, unix.O_WRONLY); err != nil {
		return err
	}
	c.freeze, err = c.openFile(freezeFile, unix.O_WRONLY)
	return err
}

// Close releases the descriptors and leaves the cgroup as it is.
func (c *Cgroup) Close() error {
	if c == nil {
		return nil
	}
	c.throttledLeaves.each(func(leaf *Cgroup) { _ = leaf.Close() })
	return closeAll(c.dir, c.events, c.kill, c.freeze, c.cpuMax, c.ioMax)
}

func closeAll(files ...*os.File) (err error) {
	for _, file := range files {
		if file != nil {
			err = errors.Join(err, file.Close())
		}
	}
	return err
}

// Enter moves the calling process, with all its threads, into the cgroup.
func (c *Cgroup) Enter() error { return c.write(procsFile, "0") }

// Note reads the extended attribute user.cgrun.<key>. The error for one that
// was never set wraps fs.ErrNotExist. Whoever owns the cgroup can write it.
func (c *Cgroup) Note(key string) ([]byte, error) {
	value := make([]byte, 2<<10)
	n, err := unix.Fgetxattr(c.fd(), notePrefix+key, value)
	if errors.Is(err, unix.ERANGE) {
		value = make([]byte, maxNote)
		n, err = unix.Fgetxattr(c.fd(), notePrefix+key, value)
	}
	if errors.Is(err, unix.ENODATA) {
		err = fmt.Errorf("%w (%w)", fs.ErrNotExist, err)
	}
	if err != nil {
		return nil, c.failed("read "+notePrefix+key+" of", "", err)
	}
	return value[:n], nil
}

// SetNote stores up to 64 KiB, which every user of the host can read, in the
// extended attribute user.cgrun.<key>.
func (c *Cgroup) SetNote(key string, value []byte) error {
	return c.failed("set "+notePrefix+key+" of", "", unix.Fsetxattr(c.fd(), notePrefix+key, value, 0))
}

func (c *Cgroup) fd() int { return int(c.dir.Fd()) }

func (c *Cgroup) failed(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: join(c.dir.Name(), name), Err: err}
}

// open opens an entry of the directory. A command owns its cgroups and may
// have taken the permissions off them; their owner can put those back.
func (c *Cgroup) open(name string, flags int) (int, error) {
	flags |= unix.O_CLOEXEC | unix.O_NOFOLLOW
	fd, err := unix.Openat(c.fd(), name, flags, 0)
	if errors.Is(err, unix.EACCES) && c.restoreAccess(name, flags) {
		fd, err = unix.Openat(c.fd(), name, flags, 0)
	}
	return fd, c.failed("open", name, err)
}

func (c *Cgroup) restoreAccess(name string, flags int) bool {
	need := uint32(0o400)
	switch {
	case flags&unix.O_DIRECTORY != 0:
		need = 0o700
	case flags&unix.O_WRONLY != 0:
		need = 0o200
	}
	var stat unix.Stat_t
	return c.restoreDirectory() &&
		unix.Fstatat(c.fd(), name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil &&
		unix.Fchmodat(c.fd(), name, stat.Mode&0o777|need, 0) == nil
}

func (c *Cgroup) restoreDirectory() bool {
	var stat unix.Stat_t
	return unix.Fstat(c.fd(), &stat) == nil && unix.Fchmod(c.fd(), stat.Mode&0o777|0o700) == nil
}

func (c *Cgroup) openFile(name string, flags int) (*os.File, error) {
	fd, err := c.open(name, flags)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), join(c.dir.Name(), name)), nil
}

// read returns a file's text without its final newline.
func (c *Cgroup) read(name string) (string, error) {
	fd, err := c.open(name, unix.O_RDONLY)
	if err != nil {
		return "", err
	}
	defer func() { _ = unix.Close(fd) }()
	var text []byte
	var chunk [4096]byte
	for {
		n, err := unix.Read(fd, chunk[:])
		if err != nil {
			return "", c.failed("read", name, err)
		}
		if n == 0 {
			return strings.TrimSuffix(string(text), "\n"), nil
		}
		text = append(text, chunk[:n]...)
	}
}

func (c *Cgroup) write(name, value string) error {
	fd, err := c.open(name, unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	_, err = unix.Write(fd, []byte(value))
	return c.failed(fmt.Sprintf("write %q to", value), name, err)
}

// removed reports whether the cgroup is gone. Every cgroup has cgroup.procs.
func (c *Cgroup) removed() bool {
	var stat unix.Stat_t
	return errors.Is(unix.Fstatat(c.fd(), procsFile, &stat, 0), unix.ENOENT)
}

// vanished reports whether err is what a removed cgroup gives: ENOENT to an
// open, ENODEV to a file that was open already.
func vanished(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV)
}
