package scope

import (
	"errors"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Children names the cgroups directly below c, in no order.
func (c *Cgroup) Children() ([]string, error) {
	// A directory has two links, and one more for each subdirectory.
	var stat unix.Stat_t
	if unix.Fstat(c.fd(), &stat) == nil && stat.Nlink == 2 {
		return nil, nil
	}
	// Open the directory again: the offset of c.dir is shared with every process
	// that was handed it.
	dir, err := c.openFile(".", unix.O_RDONLY|unix.O_DIRECTORY)
	if vanished(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	entries, err := dir.ReadDir(-1)
	if err != nil && !vanished(err) {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}

// eachChild visits every cgroup directly below c, whatever becomes of the
// others. One that vanishes meanwhile is no error.
func (c *Cgroup) eachChild(visit func(name string, child *Cgroup) error) error {
	names, failure := c.Children()
	for _, name := range names {
		child, err := c.Child(name)
		if err == nil {
			err = visit(name, child)
			_ = child.Close()
		}
		if failure == nil && !vanished(err) {
			failure = err
		}
	}
	return failure
}

// walk visits c and everything below it, and returns the first failure.
func (c *Cgroup) walk(visit func(*Cgroup) error) error {
	err := visit(c)
	below := c.eachChild(func(_ string, child *Cgroup) error { return child.walk(visit) })
	if err == nil || vanished(err) {
		return below
	}
	return err
}

// Remove removes the cgroup and those below it. It kills nothing: any that
// holds a process stays, and the error wraps EBUSY.
func (c *Cgroup) Remove() error {
	if c.removed() {
		return nil
	}
	below := c.removeChildren()
	// Compare inodes first, since the name may by now be another cgroup's.
	name := "../" + filepath.Base(c.dir.Name())
	var own, named unix.Stat_t
	err := errors.Join(unix.Fstat(c.fd(), &own), unix.Fstatat(c.fd(), name, &named, unix.AT_SYMLINK_NOFOLLOW))
	if err == nil && own.Ino == named.Ino {
		err = unix.Unlinkat(c.fd(), name, unix.AT_REMOVEDIR)
	}
	switch {
	case err == nil || vanished(err):
		return nil
	case below != nil:
		return below
	}
	return c.failed("remove", "", err)
}

func (c *Cgroup) removeChildren() error {
	return c.eachChild(func(name string, child *Cgroup) error {
		if err := child.removeChildren(); err != nil {
			return err
		}
		err := unix.Unlinkat(c.fd(), name, unix.AT_REMOVEDIR)
		if errors.Is(err, unix.EACCES) && c.restoreDirectory() {
			err = unix.Unlinkat(c.fd(), name, unix.AT_REMOVEDIR)
		}
		return c.failed("remove", name, err)
	})
}
