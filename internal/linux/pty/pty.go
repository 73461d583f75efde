// Package pty opens pseudo-terminals. It reaches a slave through its master, never by a path.
package pty

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/rawfd"
)

// Open returns both sides of a new pty. The master is left with Go's poller, so that
// closing it ends a blocked Read or Write.
func Open() (master, slave *os.File, err error) {
	master, err = os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, nil, err
	}
	err = rawfd.Use(master, func(fd int) error {
		if err := unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0); err != nil {
			return err
		}
		peer, err := OpenSlave(fd, 0)
		if err == nil {
			slave = os.NewFile(uintptr(peer), "pty")
		}
		return err
	})
	if err != nil {
		return nil, nil, errors.Join(err, master.Close())
	}
	return master, slave, nil
}

// OpenSlave returns a new descriptor of the master's slave, opened with further flags.
func OpenSlave(master int, flags uintptr) (int, error) {
	slave, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, flags|unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
	if errno != 0 {
		return -1, errno
	}
	return int(slave), nil
}

// SetSize gives a pty a size, through either of its sides.
func SetSize(side *os.File, rows, columns uint16) error {
	return rawfd.Use(side, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns})
	})
}
