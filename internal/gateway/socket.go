package gateway

import (
	"io"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// flushWait bounds the wait for a peer to take its last bytes before a reset, which would
// discard them.
const flushWait = 5 * time.Second

// control calls use with the socket's descriptor, unless it is closed.
func control(socket syscall.Conn, use func(fd int)) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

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
func queued(socket *net.TCPConn, queue uint) (n int) {
	control(socket, func(fd int) { n, _ = unix.IoctlGetInt(fd, queue) })
	return n
}

// disconnected reports whether the connection was reset, or has been ended by both sides.
func disconnected(socket *net.TCPConn) bool {
	state := uint8(unix.BPF_TCP_CLOSE)
	control(socket, func(fd int) {
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			state = info.State
		}
	})
	return state == unix.BPF_TCP_CLOSE
}
