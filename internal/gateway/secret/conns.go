package secret

import (
	"net"
	"sync"
)

// A clientConn gives back the bytes that were read to tell its protocol, and says when it is closed.
type clientConn struct {
	net.Conn
	unread []byte
	closed chan struct{}
	once   sync.Once
}

func (c *clientConn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// CloseWrite lets net/http deliver its answer to a client that is still sending.
func (c *clientConn) CloseWrite() error { return closeWrite(c.Conn) }

func (c *clientConn) Close() error {
	defer c.once.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

// A boundConn is closed when its session ends, unless it has been closed before.
type boundConn struct {
	net.Conn
	unbind func() bool
}

func (c *boundConn) CloseWrite() error { return closeWrite(c.Conn) }

func (c *boundConn) Close() error {
	c.unbind()
	return c.Conn.Close()
}

func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return conn.Close()
}

// A oneConnListener makes http.Server.Serve serve conn, and return once client is
// closed. conn is client itself, or TLS on top of it.
type oneConnListener struct {
	conn     net.Conn
	client   *clientConn
	accepted bool
}

func (l *oneConnListener) Accept() (net.Conn, error) {
	if !l.accepted {
		l.accepted = true
		return l.conn, nil
	}
	<-l.client.closed
	return nil, net.ErrClosed
}

func (l *oneConnListener) Addr() net.Addr { return l.client.LocalAddr() }
func (l *oneConnListener) Close() error   { return nil }
