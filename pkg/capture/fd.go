package capture

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/rawfd"
)

// duplicate returns a descriptor of f's above 2. It outlasts the caller's
// Close, and Go does not answer its EPIPE by killing the program, as it does on
// descriptors 1 and 2.
func duplicate(f *os.File) (dup int, err error) {
	err = rawfd.Use(f, func(fd int) error {
		dup, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
		return err
	})
	if err != nil {
		return -1, fmt.Errorf("duplicate %s: %w", f.Name(), err)
	}
	return dup, nil
}

// The ends of a pipe.
const (
	readEnd = iota
	writeEnd
)

// pipe makes a pipe whose end ours is served by Go's poller, while the other
// blocks, as a command expects.
func pipe(ours int) (own, command *os.File, err error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, os.NewSyscallError("pipe2", err)
	}
	err = unix.SetNonblock(fds[ours], true)
	own, command = os.NewFile(uintptr(fds[ours]), "pipe"), os.NewFile(uintptr(fds[1-ours]), "pipe")
	if err != nil {
		return nil, nil, errors.Join(os.NewSyscallError("fcntl", err), own.Close(), command.Close())
	}
	return own, command, nil
}

// queued counts the bytes that wait in a pipe or a terminal.
func queued(f *os.File) int {
	count, _ := rawfd.Ioctl(f, unix.TIOCINQ) // A closed file holds none.
	return int(count)
}

// poll is poll(2), in milliseconds, resumed after a signal.
func poll(fds []unix.PollFd, timeout int) error {
	for {
		if _, err := unix.Poll(fds, timeout); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func pollFor(fd int, events int16) unix.PollFd {
	return unix.PollFd{Fd: int32(fd), Events: events} //nolint:gosec // A descriptor is a C int.
}

// ready returns which of events, and of POLLHUP and POLLERR, hold for fd now.
func ready(fd int, events int16) int16 {
	fds := []unix.PollFd{pollFor(fd, events)}
	if poll(fds, 0) != nil {
		return unix.POLLERR
	}
	return fds[0].Revents
}

// An outlet is a duplicate of a caller's file. Whoever shares that file may set
// or clear O_NONBLOCK at any time, so it is written either way.
type outlet int

func (o outlet) Write(p []byte) (int, error) {
	done := 0
	for done < len(p) {
		n, err := unix.Write(int(o), p[done:])
		switch {
		case err == nil:
			done += n
		case errors.Is(err, unix.EAGAIN):
			err = poll([]unix.PollFd{pollFor(int(o), unix.POLLOUT)}, -1)
		case errors.Is(err, unix.EINTR):
			err = nil
		}
		if err != nil {
			return done, os.NewSyscallError("write", err)
		}
	}
	return done, nil
}
