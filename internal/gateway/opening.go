package gateway

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// An opening is the first bytes on a connection, by which its protocol is told.
type opening struct{ fromClient, fromServer []byte }

// readOpening waits until either side sends something or closes. early has been read from
// the client already. It reports false if either connection has failed.
func readOpening(client, server net.Conn, early []byte) (o opening, ok bool) {
	if len(early) > 0 {
		return opening{fromClient: early}, true
	}
	read := func(conn, other net.Conn) ([]byte, bool) {
		data := make([]byte, 4096)
		n, err := conn.Read(data)
		_ = other.SetReadDeadline(time.Unix(1, 0))
		return data[:n], err == nil || errors.Is(err, io.EOF) || errors.Is(err, os.ErrDeadlineExceeded)
	}
	var serverOK bool
	var reading sync.WaitGroup
	reading.Go(func() { o.fromServer, serverOK = read(server, client) })
	o.fromClient, ok = read(client, server)
	reading.Wait()
	_, _ = client.SetReadDeadline(time.Time{}), server.SetReadDeadline(time.Time{})
	return o, ok && serverOK
}

func (o opening) isTLS() bool {
	const handshakeRecord = 0x16
	return len(o.fromServer) == 0 && len(o.fromClient) > 0 && o.fromClient[0] == handshakeRecord
}

// isHTTP reports whether the client began as an HTTP/1 request does. A wrong "no" is safe:
// the server then gets the stand-in.
func (o opening) isHTTP() bool {
	line, _, whole := bytes.Cut(o.fromClient, []byte("\r\n"))
	method, rest, _ := bytes.Cut(line, []byte(" "))
	if len(o.fromServer) > 0 || len(method) == 0 || len(bytes.Trim(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ")) > 0 {
		return false
	}
	return bytes.Contains(rest, []byte(" HTTP/1.")) || !whole && bytes.HasPrefix(rest, []byte("/"))
}

// A reopened connection is a client's, with its opening put back.
type reopened struct {
	net.Conn
	unread []byte
	// closed is called by Close, and may be called again.
	closed func()
}

func (c *reopened) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *reopened) CloseWrite() error {
	closeWrite(c.Conn)
	return nil
}

func (c *reopened) Close() error {
	defer c.closed()
	return c.Conn.Close()
}
