package gitreview

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/sandbox/gitguard"
)

// Every path here is a real one. None of these functions follows a symbolic link, since
// another sandbox could have put one on the way since the path was resolved.

// asideSuffix is added to the name of a file that is disabled.
const asideSuffix = ".disabled"

// A lock file has no event to wait for, so it is tried again at lockPoll, for lockWait.
const (
	lockPoll = 10 * time.Millisecond
	lockWait = time.Second
)

func open(path string, flags int, mode uint32) (*os.File, error) {
	if flags&unix.O_PATH == 0 {
		flags |= unix.O_NONBLOCK | unix.O_NOCTTY
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Mode: uint64(mode), Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// readFile reads a regular file of less than gitguard.MaxFile bytes.
func readFile(path string) (string, error) {
	file, err := open(path, unix.O_RDONLY, 0)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", errors.New("not a regular file")
	}
	content, err := io.ReadAll(io.LimitReader(file, gitguard.MaxFile))
	if len(content) == gitguard.MaxFile {
		return "", errors.New("over 1 MiB")
	}
	return string(content), err
}

func createFile(path, content string) error {
	file, err := open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = file.WriteString(content)
	return errors.Join(err, file.Close())
}

// overwrite changes a file in place. Renaming a new file onto it would detach the mount that
// protects it in any other sandbox of the project.
func overwrite(path, old, content string) error {
	file, err := open(path, unix.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	// The file first grows by blank lines, so that a full disk cannot leave half of a line.
	size := max(len(old), len(content))
	if _, err := file.WriteAt([]byte(strings.Repeat("\n", size-len(old))), int64(len(old))); err != nil {
		return err
	}
	if _, err := file.WriteAt([]byte(content+strings.Repeat("\n", size-len(content))), 0); err != nil {
		return err
	}
	return file.Truncate(int64(len(content)))
}

// lock takes git's own lock on a configuration file.
func lock(path string) (unlock func(), err error) {
	dir, err := open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	for end := time.Now().Add(lockWait); ; time.Sleep(lockPoll) {
		if err = createFile(path+".lock", ""); !errors.Is(err, fs.ErrExist) || time.Now().After(end) {
			break
		}
	}
	if err != nil {
		_ = dir.Close()
		return nil, err
	}
	return func() {
		_ = unix.Unlinkat(int(dir.Fd()), filepath.Base(path)+".lock", 0)
		_ = dir.Close()
	}, nil
}

// restoreAccess gives the owner back the permissions that a sandbox may have removed. It
// reports whether it changed any.
func restoreAccess(path string) bool {
	file, err := open(path, unix.O_PATH, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return false
	}
	wanted := info.Mode() | 0o400
	if info.IsDir() {
		wanted |= 0o700
	}
	return wanted != info.Mode() && os.Chmod("/proc/self/fd/"+strconv.Itoa(int(file.Fd())), wanted) == nil
}

// setAside renames whatever is at path to an unused name that git ignores.
func setAside(path string) error {
	restoreAccess(filepath.Dir(path))
	dir, err := open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	fd, name := int(dir.Fd()), filepath.Base(path)
	aside := name + asideSuffix
	if unix.Fstatat(fd, aside, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW) == nil {
		aside += "-" + rand.Text()[:8]
	}
	return os.NewSyscallError("rename", unix.Renameat(fd, name, fd, aside))
}

// removeTree is os.RemoveAll for a tree whose permissions a sandbox may have removed.
func removeTree(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		restoreAccess(path)
		return nil
	})
	return os.RemoveAll(dir)
}
