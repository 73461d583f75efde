package control

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Listener is a socket in the file system. Clients wait in its queue until a Server serves it.
type Listener struct {
	file *os.File
	path string
}

// Listen makes the socket at path. It replaces one that a dead process left there.
func Listen(path string) (*Listener, error) {
	fd, err := newSocket()
	if err != nil {
		return nil, err
	}
	address := &unix.SockaddrUnix{Name: path}
	if err = unix.Bind(fd, address); errors.Is(err, unix.EADDRINUSE) && RemoveIfStale(path) {
		err = unix.Bind(fd, address)
	}
	if err == nil {
		// The directory keeps strangers out. The umask must not keep the owner out.
		err = errors.Join(unix.Listen(fd, unix.SOMAXCONN), unix.Chmod(path, 0o600))
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("listen on %s: %w", path, err)
	}
	return &Listener{os.NewFile(uintptr(fd), path), path}, nil
}

// NewUnbound returns a listener whose socket another process is to bind, in a file system
// that this one cannot reach. The listener must not be served before then.
func NewUnbound() (*Listener, *os.File, error) {
	fd, err := newSocket()
	if err != nil {
		return nil, nil, err
	}
	l := &Listener{file: os.NewFile(uintptr(fd), "socket for steps")}
	return l, l.file, nil
}

func newSocket() (int, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	return fd, os.NewSyscallError("socket", err)
}

// RemoveIfStale removes the socket at path if nothing listens on it, and reports whether it did.
func RemoveIfStale(path string) bool {
	fd, err := newSocket()
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return errors.Is(unix.Connect(fd, &unix.SockaddrUnix{Name: path}), unix.ECONNREFUSED) && unix.Unlink(path) == nil
}

// Path is where the socket is. It is empty for a nil Listener.
func (l *Listener) Path() string {
	if l == nil {
		return ""
	}
	return l.path
}

// accept returns the next connection, or an error once the listener is closed.
func (l *Listener) accept() (int, error) {
	raw, err := l.file.SyscallConn()
	for err == nil {
		var fd int
		var acceptErr error
		err = raw.Read(func(listener uintptr) bool {
			fd, _, acceptErr = unix.Accept4(int(listener), unix.SOCK_CLOEXEC)
			return !errors.Is(acceptErr, unix.EAGAIN)
		})
		if err == nil && acceptErr == nil {
			return fd, nil
		}
		if err == nil {
			// This process is out of descriptors, and nothing will announce a free one.
			time.Sleep(10 * time.Millisecond)
		}
	}
	return -1, err
}

// Close removes the socket. It accepts nil, and may be called again.
func (l *Listener) Close() {
	if l == nil {
		return
	}
	if l.path != "" {
		_ = unix.Unlink(l.path)
	}
	_, l.path = l.file.Close(), ""
}
