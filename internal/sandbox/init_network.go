package sandbox

import (
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/fdpass"
)

// serveLink hands sockets of the sandbox's network to the doorway. A socket
// stays in the namespace that it was made in, whoever holds it, so no traffic
// passes through the init.
func serveLink(proxyPort uint16) error {
	link, err := fdpass.New[string, socketOrder](linkFD)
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
	if err := link.Send("", listeners...); err != nil {
		return err
	}
	go func() {
		for {
			o, _, err := link.Receive()
			if err != nil {
				return
			}
			if socket, err := newSocket(o.Family); err != nil {
				_ = link.Send(err.Error())
			} else {
				_ = link.Send("", socket)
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

// abstractRuleset makes a Landlock ruleset that bars only the abstract sockets
// made outside it. That takes Linux 6.12, with Landlock enabled.
func abstractRuleset() (int, error) {
	attr := unix.LandlockRulesetAttr{Scoped: unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET}
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return -1, os.NewSyscallError("landlock_create_ruleset", errno)
	}
	return int(fd), nil
}

func canCloseAbstractSockets() bool {
	fd, err := abstractRuleset()
	return err == nil && unix.Close(fd) == nil
}

// closeAbstractSockets restricts the calling thread and what it forks, and
// binds the goroutine to that thread for good.
func closeAbstractSockets() error {
	fd, err := abstractRuleset()
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	runtime.LockOSThread()
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(fd), 0, 0); errno != 0 {
		return os.NewSyscallError("landlock_restrict_self", errno)
	}
	return nil
}
