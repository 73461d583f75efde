package service

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"
)

// systemd's limits on one notification. A larger one is dropped, as systemd drops it.
const (
	maxMessageBytes = 4096
	maxMessageFiles = 253
)

// ManagerListens reports whether the manager takes notifications from this process.
func ManagerListens() bool {
	address := os.Getenv("NOTIFY_SOCKET")
	return strings.HasPrefix(address, "/") || strings.HasPrefix(address, "@")
}

// StopWatchdog has the manager expect no more pings until the service starts again,
// if it expects them from this process. It does not wait for the manager.
func StopWatchdog() {
	if interval, _ := daemon.SdWatchdogEnabled(false); interval > 0 {
		go func() { _ = notifyManager("WATCHDOG_USEC=0", nil) }()
	}
}

// notifyManager sends a notification as this process.
func notifyManager(text string, fds []int) error {
	if len(fds) == 0 {
		_, err := daemon.SdNotify(false, text)
		return err
	}
	// Package daemon cannot send descriptors.
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Sendmsg(fd, []byte(text), unix.UnixRights(fds...), &unix.SockaddrUnix{Name: os.Getenv("NOTIFY_SOCKET")}, 0)
}

// listen makes a socket on which each datagram comes with its sender's identity. An
// empty path gives it an unused abstract address.
func listen(path string) (*net.UnixConn, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	file := os.NewFile(uintptr(fd), "notification socket")
	defer file.Close()
	if err := errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PASSCRED, 1), unix.Bind(fd, &unix.SockaddrUnix{Name: path})); err != nil {
		return nil, os.NewSyscallError("bind", err)
	}
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	socket, _ := conn.(*net.UnixConn)
	return socket, nil
}

// listenInNewDirectory is listen at a path that any user can reach, since the command
// may run as another. The relay checks each sender.
func listenInNewDirectory() (socket *net.UnixConn, dir string, err error) {
	// Under ProtectSystem=strict, a RuntimeDirectory= may be the only writable one.
	runtimeDir, _, _ := strings.Cut(os.Getenv("RUNTIME_DIRECTORY"), ":")
	if dir, err = os.MkdirTemp("", "cgrun-notify-"); err != nil && runtimeDir != "" {
		dir, err = os.MkdirTemp(runtimeDir, "cgrun-notify-")
	}
	if err != nil {
		return nil, "", err
	}
	path := filepath.Join(dir, "socket")
	if socket, err = listen(path); err == nil {
		if err = errors.Join(os.Chmod(path, 0o666), os.Chmod(dir, 0o711)); err == nil {
			return socket, dir, nil
		}
		_ = socket.Close()
	}
	return nil, "", errors.Join(err, os.RemoveAll(dir))
}

// datagram is what one sender sent. The receiver closes fds.
type datagram struct {
	text   string
	fds    []int
	sender unix.Ucred
}

// receive reads one datagram without blocking. The text of one that is too large is "".
func receive(fd int) (datagram, error) {
	text := make([]byte, maxMessageBytes)
	control := make([]byte, unix.CmsgSpace(unix.SizeofUcred)+unix.CmsgSpace(4*maxMessageFiles))
	n, controlSize, flags, _, err := unix.Recvmsg(fd, text, control, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return datagram{}, err
	}
	var d datagram
	if flags&(unix.MSG_TRUNC|unix.MSG_CTRUNC) == 0 {
		d.text = string(text[:n])
	}
	parts, _ := unix.ParseSocketControlMessage(control[:controlSize])
	for _, part := range parts {
		if sender, err := unix.ParseUnixCredentials(&part); err == nil {
			d.sender = *sender
		} else if fds, err := unix.ParseUnixRights(&part); err == nil {
			d.fds = append(d.fds, fds...)
		}
	}
	return d, nil
}
