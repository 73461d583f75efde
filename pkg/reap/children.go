package reap

import (
	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/pidfd"
)

// children is a set of child processes. It holds their pidfds, because an
// orphan may get the number of one that has been reaped.
type children map[int]*pidfd.Handle

// hold adds a child. One that has just been reaped is no error.
func (c children) hold(pid int) error {
	if c.has(pid) {
		return nil
	}
	child, err := openChild(pid)
	if err != nil {
		return unlessNoChild(err)
	}
	c[pid] = child
	return nil
}

func (c children) has(pid int) bool {
	child := c[pid]
	if child == nil {
		return false
	}
	// In doubt, the process is left alone.
	if ours, err := child.IsChild(); ours || err != nil {
		return true
	}
	_ = child.Close()
	delete(c, pid)
	return false
}

func (c children) close() {
	for _, child := range c {
		_ = child.Close()
	}
	clear(c)
}

// openChild returns a handle only if the process behind it is a child.
func openChild(pid int) (*pidfd.Handle, error) {
	child, err := pidfd.Open(pid)
	if err != nil {
		return nil, err
	}
	ours, err := child.IsChild()
	if err == nil && !ours {
		err = unix.ECHILD
	}
	if err != nil {
		_ = child.Close()
		return nil, err
	}
	return child, nil
}
