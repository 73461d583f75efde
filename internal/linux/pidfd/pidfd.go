// Package pidfd holds a process by descriptor, so that a reused PID can never
// be mistaken for it.
package pidfd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// ErrReplaced means that a handle's descriptor was closed behind its back, or
// now refers to something else.
var ErrReplaced = errors.New("the descriptor is no longer the original pidfd")

// signalProcessGroup is PIDFD_SIGNAL_PROCESS_GROUP, of Linux 6.9.
const signalProcessGroup = 1 << 2

// Inode identifies an open pidfd. Since Linux 6.9 it is unique to a process
// for the whole boot; before, every pidfd has the same one.
type Inode struct{ Device, Number uint64 }

// Handle owns one pidfd, and checks its Inode before every use. It is safe for
// concurrent use.
type Handle struct {
	mu    sync.RWMutex
	fd    int
	inode Inode
}

// Open returns a handle on whichever process has the number now. The caller
// must show afterwards that it is the one meant.
func Open(pid int) (*Handle, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, fmt.Errorf("pidfd_open %d: %w", pid, err)
	}
	return New(fd)
}

// New takes over a pidfd, and closes it on failure.
func New(fd int) (*Handle, error) {
	inode, err := inodeOf(fd)
	if err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("fstat pidfd: %w", err)
	}
	return &Handle{fd: fd, inode: inode}, nil
}

// FromFile returns a handle on a copy of the pidfd f.
func FromFile(f *os.File) (*Handle, error) {
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("duplicate pidfd: %w", err)
	}
	return New(fd)
}

func inodeOf(fd int) (Inode, error) {
	var st unix.Stat_t
	err := unix.Fstat(fd, &st)
	return Inode{Device: st.Dev, Number: st.Ino}, err
}

// Inode is the identity that the descriptor had when the handle was made.
func (h *Handle) Inode() Inode { return h.inode }

// Use calls op with the descriptor, if that is still the original.
func (h *Handle) Use(op func(fd int) error) error {
	h.mu.RLock()
	defer h.mu.RUnlock()
	if err := h.check(); err != nil {
		return err
	}
	return op(h.fd)
}

func (h *Handle) check() error {
	if inode, err := inodeOf(h.fd); err != nil || inode != h.inode {
		return ErrReplaced
	}
	return nil
}

// Signal signals the process. It gives ESRCH once the process is reaped.
func (h *Handle) Signal(sig syscall.Signal) error { return h.send(sig, 0) }

// SignalGroup signals the process group whose ID is the process's PID. It works
// after the process is reaped, and gives ESRCH once every member is.
func (h *Handle) SignalGroup(sig syscall.Signal) error { return h.send(sig, signalProcessGroup) }

func (h *Handle) send(sig syscall.Signal, flags int) error {
	return h.Use(func(fd int) error {
		return os.NewSyscallError("pidfd_send_signal", unix.PidfdSendSignal(fd, sig, nil, flags))
	})
}

// Exited reports whether every thread of the process has ended.
func (h *Handle) Exited() (exited bool, err error) {
	err = h.Use(func(fd int) (err error) {
		exited, err = readable(fd)
		return err
	})
	return exited, err
}

func readable(fd int) (bool, error) {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return n > 0, os.NewSyscallError("poll", err)
		}
	}
}

// File returns a copy of the descriptor, which the caller closes.
func (h *Handle) File() (file *os.File, err error) {
	err = h.Use(func(fd int) error {
		// Go's poller takes only non-blocking files. The flag changes nothing
		// else, since every waitid here has WNOHANG.
		if err := unix.SetNonblock(fd, true); err != nil {
			return os.NewSyscallError("fcntl", err)
		}
		dup, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("duplicate pidfd: %w", err)
		}
		file = os.NewFile(uintptr(dup), "pidfd")
		return nil
	})
	return file, err
}

// Wait returns once the process has exited, or with ctx's error. It reaps
// nothing and ties up no thread.
func (h *Handle) Wait(ctx context.Context) error {
	file, err := h.File()
	if err != nil {
		return err
	}
	defer file.Close()
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = file.SetReadDeadline(time.Unix(1, 0)) })()
	var exited bool
	var pollErr error
	err = raw.Read(func(fd uintptr) bool {
		exited, pollErr = readable(int(fd))
		return exited || pollErr != nil
	})
	if errors.Is(err, os.ErrDeadlineExceeded) {
		// An exit that has happened counts, however late the caller asks.
		if exited, _ = h.Exited(); exited {
			return nil
		}
		return ctx.Err()
	}
	return errors.Join(err, pollErr)
}

// Close closes the descriptor, unless its number has gone to another owner.
func (h *Handle) Close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.fd < 0 {
		return nil
	}
	err := h.check()
	if err == nil {
		err = unix.Close(h.fd)
	}
	h.fd = -1
	return err
}
