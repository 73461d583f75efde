// Package scratch makes and removes a run's temporary directory. The command
// controls everything inside it, so removal trusts nothing there.
package scratch

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/state/runid"
)

// maxDepth bounds the descriptors that a removal holds open.
const maxDepth = 512

// Name returns a path for a run's directory, in the temporary directory. random
// must come from runid.New.
func Name(id, random string) (string, error) {
	return filepath.Abs(filepath.Join(os.TempDir(), "cgrun-"+id+"-"+random))
}

// IDOf returns the id of the run that a directory of this name was made for, if
// that id was one that cgrun made up.
func IDOf(name string) (id string, ok bool) {
	id, rest, ok := runid.In(name)
	random, parted := strings.CutPrefix(rest, "-")
	return id, ok && parted && runid.IsRandom(random)
}

// IsOf reports whether Name could have returned path for that run.
func IsOf(path, id string) bool {
	return filepath.IsAbs(path) && strings.HasPrefix(filepath.Base(path), "cgrun-"+id+"-")
}

// Make creates the directory for its owner alone; an id of -1 is the caller's.
// It returns the directory as Hold does.
func Make(path string, uid, gid int) (*os.File, error) {
	if err := os.Mkdir(path, 0o700); err != nil {
		return nil, err
	}
	dir, err := Hold(path)
	if err == nil {
		// The umask may have taken the owner's own permissions.
		err = errors.Join(dir.Chmod(0o700), dir.Chown(uid, gid))
	}
	if err != nil {
		_ = dir.Close()
		_ = os.Remove(path)
		return nil, err
	}
	return dir, nil
}

// Hold opens the directory with a shared flock, which marks it as in use.
func Hold(path string) (*os.File, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err == nil {
		// Without locks on this file system, the directory's age still protects it.
		_ = unix.Flock(int(dir.Fd()), unix.LOCK_SH|unix.LOCK_NB)
	}
	return dir, err
}

// Remove deletes the directory at path and what it holds. It follows no link
// at or below path, and stops at a mount point. A missing path is no error.
func Remove(path string) error { return RemoveBy(time.Time{}, path) }

// RemoveBy is Remove that gives up at a deadline, unless that is zero.
func RemoveBy(deadline time.Time, path string) error {
	parent, err := os.OpenFile(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err == nil {
		defer parent.Close()
		err = removal{deadline}.remove(int(parent.Fd()), filepath.Base(path), 0)
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("remove %s: %w", path, err)
	}
	return nil
}

type removal struct{ deadline time.Time }

var errLate = errors.New("the time ran out")

func (r removal) remove(parent int, name string, depth int) error {
	if !r.deadline.IsZero() && time.Now().After(r.deadline) {
		return errLate
	}
	err := unix.Unlinkat(parent, name, 0)
	if errors.Is(err, unix.EISDIR) {
		if err = r.empty(parent, name, depth); err == nil {
			err = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
		}
	}
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

func (r removal) empty(parent int, name string, depth int) error {
	if depth == maxDepth {
		return fmt.Errorf("more than %d levels of directories", maxDepth)
	}
	// Device numbers cannot tell a bind mount from its own file system; the
	// kernel's path walk can.
	fd, err := unix.Openat2(parent, name, &unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_BENEATH,
	})
	if errors.Is(err, unix.EXDEV) {
		return fmt.Errorf("%q is a mount point", name)
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	// Tools such as Go's module cache leave read-only directories. Root needs
	// no permission, and so changes none.
	self := "/proc/self/fd/" + strconv.Itoa(fd)
	if os.Geteuid() != 0 {
		_ = os.Chmod(self, 0o700)
	}
	dir, err := os.Open(self)
	if err != nil {
		return err
	}
	defer dir.Close()
	var first error
	for {
		names, err := dir.Readdirnames(1024)
		for _, child := range names {
			err := r.remove(fd, child, depth+1)
			if errors.Is(err, errLate) {
				return err
			}
			first = cmp.Or(first, err)
		}
		if errors.Is(err, io.EOF) {
			return first
		}
		if err != nil {
			return err
		}
	}
}
