package network

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/fdpass"
)

// A socketRequest asks the init for a TCP socket of the sandbox's network. The
// answer is an error's text, or "" with the socket. The init's first message
// answers no request, and carries the proxy's listener if there is one.
type socketRequest struct{ Family int }

// ServeSockets runs in the sandbox's init. It makes sockets in the sandbox's
// network, and sends them to the Bridge at the other end of the descriptor fd.
func ServeSockets(fd int, proxyPort uint16) error {
	bridge, err := fdpass.New[string, socketRequest](fd)
	if err != nil {
		return err
	}
	var listeners []*os.File
	if proxyPort != 0 {
		listener, err := listenOnLoopback(proxyPort)
		if err != nil {
			return fmt.Errorf("listen for the proxy: %w", err)
		}
		defer listener.Close()
		listeners = append(listeners, listener)
	}
	if err := bridge.Send("", listeners...); err != nil {
		return err
	}
	go func() {
		for {
			request, _, err := bridge.Receive()
			if err != nil {
				return
			}
			if socket, err := newSocket(request.Family); err != nil {
				_ = bridge.Send(err.Error())
			} else {
				_ = bridge.Send("", socket)
				_ = socket.Close()
			}
		}
	}()
	return nil
}

func newSocket(family int) (*os.File, error) {
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	return os.NewFile(uintptr(fd), "sandbox socket"), nil
}

func listenOnLoopback(port uint16) (*os.File, error) {
	socket, err := newSocket(unix.AF_INET)
	if err != nil {
		return nil, err
	}
	if err = unix.Bind(int(socket.Fd()), loopback(unix.AF_INET, port)); err == nil {
		err = unix.Listen(int(socket.Fd()), unix.SOMAXCONN)
	}
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	return socket, nil
}

func loopback(family int, port uint16) unix.Sockaddr {
	if family == unix.AF_INET6 {
		return &unix.SockaddrInet6{Port: int(port), Addr: [16]byte{15: 1}}
	}
	return &unix.SockaddrInet4{Port: int(port), Addr: [4]byte{127, 0, 0, 1}}
}
