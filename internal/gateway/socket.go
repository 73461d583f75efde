package gateway

import (
	"io"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/rawfd"
)

// flushWait bounds the wait for a peer to take its last bytes before a reset, which would
// discard them.
const flushWait = 5 * time.Second

// reset closes a socket so that its peer gets an error, and not an end of file.
func reset(socket *net.TCPConn) {
	_ = socket.SetLinger(0)
	_ = socket.Close()
}

// closeWrite ends the sending side of a connection that has one of its own.
func closeWrite(conn io.Writer) {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
}

// flush waits until the peer has all that was written. No event says so.
func flush(socket *net.TCPConn) {
	deadline := time.Now().Add(flushWait)
	for pause := time.Millisecond; queued(socket, unix.SIOCOUTQ) > 0 && !disconnected(socket) && time.Now().Before(deadline); pause *= 2 {
		time.Sleep(min(pause, 50*time.Millisecond))
	}
}

// queued returns the bytes in a socket's queue, which is SIOCINQ or SIOCOUTQ.
func queued(socket *net.TCPConn, queue uint) int {
	count, _ := rawfd.Ioctl(socket, queue) // A closed socket holds none.
	return int(count)
}

// disconnected reports whether the connection was reset, or has been ended by both sides.
func disconnected(socket *net.TCPConn) bool {
	info, err := tcpInfo(socket)
	return err != nil || info.State == unix.BPF_TCP_CLOSE
}

// tcpInfo returns the kernel's account of a connection or a listener.
func tcpInfo(socket syscall.Conn) (info *unix.TCPInfo, err error) {
	err = rawfd.Use(socket, func(fd int) (err error) {
		info, err = unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		return err
	})
	return info, err
}
