package gateway

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/gateway/protocol"
	"github.com/cgrun/cgrun/internal/linux/fdpass"
)

// connectTimeout bounds a connection to a server in the sandbox whose backlog is full.
const connectTimeout = 5 * time.Second

var loopback4, loopback6 = netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()

// namespace is the sandbox's network, whose sockets the init makes on request.
//
// The init has no capability. The gateway has none on the host, but its user owns the
// sandbox's user namespace, which gives it all of them there. So it is the gateway that binds
// low ports and sets routes, and nothing in the sandbox can undo that.
type namespace struct {
	// exchanging is held from each request until its answer.
	exchanging sync.Mutex
	init       *fdpass.Conn[protocol.SocketRequest, int]
}

func newNamespace(fd int) (*namespace, error) {
	conn, err := fdpass.New[protocol.SocketRequest, int](fd)
	return &namespace{init: conn}, err
}

// socket waits for as long as the sandbox is frozen.
func (n *namespace) socket(family, kind, proto int) (*os.File, error) {
	n.exchanging.Lock()
	defer n.exchanging.Unlock()
	if err := n.init.Send(protocol.SocketRequest{Family: family, Type: kind, Protocol: proto}); err != nil {
		return nil, err
	}
	errno, files, err := n.init.Receive()
	if err != nil {
		return nil, err
	}
	if len(files) != 1 {
		fdpass.CloseAll(files)
		return nil, os.NewSyscallError("socket", syscall.Errno(errno))
	}
	return files[0], nil
}

// release lets the init start the commands, or makes it refuse them because of failure.
func (n *namespace) release(failure error) {
	request := protocol.SocketRequest{Done: true}
	if failure != nil {
		request = protocol.SocketRequest{Failure: failure.Error()}
	}
	_ = n.init.Send(request)
}

// bound returns a socket with that address. A transparent one may be given connections that
// were meant for any other.
func (n *namespace) bound(kind int, address netip.AddrPort, transparent bool) (*os.File, error) {
	family, sockaddr := socketAddress(address)
	socket, err := n.socket(family, kind, 0)
	if err != nil {
		return nil, err
	}
	fd := int(socket.Fd())
	if transparent {
		err = os.NewSyscallError("setsockopt IP_TRANSPARENT", unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_TRANSPARENT, 1))
	}
	if err == nil {
		err = os.NewSyscallError("bind "+address.String(), unix.Bind(fd, sockaddr))
	}
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	return socket, nil
}

func (n *namespace) listen(address netip.AddrPort, transparent bool) (*net.TCPListener, error) {
	socket, err := n.bound(unix.SOCK_STREAM, address, transparent)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	if err := unix.Listen(int(socket.Fd()), unix.SOMAXCONN); err != nil {
		return nil, os.NewSyscallError("listen", err)
	}
	listener, err := net.FileListener(socket)
	if err != nil {
		return nil, err
	}
	return listener.(*net.TCPListener), nil
}

func (n *namespace) listenUDP(address netip.AddrPort) (net.PacketConn, error) {
	socket, err := n.bound(unix.SOCK_DGRAM, address, false)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	return net.FilePacketConn(socket)
}

// dial tries both loopbacks, since a server on "localhost" may choose either.
func (n *namespace) dial(port uint16) (*net.TCPConn, error) {
	conn, err := n.connect(netip.AddrPortFrom(loopback4, port))
	if errors.Is(err, unix.ECONNREFUSED) {
		return n.connect(netip.AddrPortFrom(loopback6, port))
	}
	return conn, err
}

func (n *namespace) connect(address netip.AddrPort) (*net.TCPConn, error) {
	family, sockaddr := socketAddress(address)
	socket, err := n.socket(family, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	fd, timeout := int(socket.Fd()), unix.NsecToTimeval(connectTimeout.Nanoseconds())
	if err := unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &timeout); err != nil {
		return nil, err
	}
	// With a timeout, a signal interrupts the wait but not the connection.
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Connect(fd, sockaddr)
	}
	if err != nil && !errors.Is(err, unix.EISCONN) {
		return nil, err
	}
	conn, err := net.FileConn(socket)
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

func socketAddress(address netip.AddrPort) (family int, _ unix.Sockaddr) {
	if address.Addr().Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Port: int(address.Port()), Addr: address.Addr().As4()}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Port: int(address.Port()), Addr: address.Addr().As16()}
}
