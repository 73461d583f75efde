package network

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/gateway/protocol"
	"github.com/cgrun/cgrun/internal/linux/fdpass"
)

type gatewayConn = fdpass.Conn[int, protocol.SocketRequest]

// ServeSockets runs in the sandbox's init. It makes sockets in the sandbox's network for the
// gateway at the other end of the descriptor fd. It returns once the gateway listens on them,
// and goes on in the background for the published ports.
func ServeSockets(fd int) error {
	gateway, err := fdpass.New[int, protocol.SocketRequest](fd)
	if err == nil {
		err = serveUntilDone(gateway)
	}
	if err != nil {
		return fmt.Errorf("the gateway did not start: %w", err)
	}
	go func() { _ = serveUntilDone(gateway) }()
	return nil
}

func serveUntilDone(gateway *gatewayConn) error {
	for {
		request, _, err := gateway.Receive()
		switch {
		case err != nil || request.Done:
			return err
		case request.Failure != "":
			return errors.New(request.Failure)
		}
		fd, err := unix.Socket(request.Family, request.Type|unix.SOCK_CLOEXEC, request.Protocol)
		if errno, failed := errors.AsType[unix.Errno](err); failed {
			_ = gateway.Send(int(errno))
			continue
		}
		socket := os.NewFile(uintptr(fd), "sandbox socket")
		_ = gateway.Send(0, socket)
		_ = socket.Close()
	}
}
