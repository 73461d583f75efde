package secret

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"sync"
	"time"
)

const (
	maxHeadBytes = 64 << 10
	maxStreams   = 100
	// streamWindow is how much of a reply an HTTP/2 server may send ahead of the client.
	streamWindow = 1 << 20

	tlsHandshakeRecord = 0x16
)

// A Conn is a client's connection to a host that has a secret.
type Conn struct {
	Target Host
	// Client and Server are the two sides, between which nothing has passed yet.
	Client, Server net.Conn
	// Dial connects to Target again, for when the server has closed its side.
	Dial func(context.Context) (net.Conn, error)
}

// Serve serves the client's requests until it is done or ctx ends, closes both sides
// and returns true.
//
// A connection that begins with neither TLS nor HTTP, such as ssh, is left open. Serve
// then passes on the bytes that it has read and returns false, and the caller carries
// the rest, unless there is an error.
func (i *Interceptor) Serve(ctx context.Context, c Conn) (served bool, err error) {
	closeBoth := func() { _, _ = c.Client.Close(), c.Server.Close() }
	defer context.AfterFunc(ctx, closeBoth)()
	fromClient, fromServer, err := readOpening(c.Client, c.Server)
	if err != nil {
		return false, err
	}
	encrypted := len(fromClient) > 0 && fromClient[0] == tlsHandshakeRecord
	if len(fromServer) > 0 || !encrypted && !isRequestLine(fromClient) {
		return false, errors.Join(writeAny(c.Server, fromClient), writeAny(c.Client, fromServer))
	}
	defer closeBoth()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := &session{Interceptor: i, Conn: c, ctx: ctx, encrypted: encrypted}
	s.serve(&clientConn{Conn: c.Client, unread: fromClient, closed: make(chan struct{})})
	return true, nil
}

// readOpening waits until either side sends something or closes, and returns what they have sent.
func readOpening(client, server net.Conn) (fromClient, fromServer []byte, err error) {
	read := func(conn, other net.Conn) ([]byte, error) {
		data := make([]byte, 4096)
		n, err := conn.Read(data)
		_ = other.SetReadDeadline(time.Unix(1, 0))
		if errors.Is(err, io.EOF) || errors.Is(err, os.ErrDeadlineExceeded) {
			err = nil
		}
		return data[:n], err
	}
	var serverErr error
	var reading sync.WaitGroup
	reading.Go(func() { fromServer, serverErr = read(server, client) })
	fromClient, err = read(client, server)
	reading.Wait()
	return fromClient, fromServer, errors.Join(err, serverErr, client.SetReadDeadline(time.Time{}), server.SetReadDeadline(time.Time{}))
}

// isRequestLine reports whether data begins as an HTTP/1 request does. A wrong "no" is
// safe: the server then gets the stand-in.
func isRequestLine(data []byte) bool {
	line, _, whole := bytes.Cut(data, []byte("\r\n"))
	method, rest, _ := bytes.Cut(line, []byte(" "))
	if len(method) == 0 || len(bytes.Trim(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ")) > 0 {
		return false
	}
	return bytes.Contains(rest, []byte(" HTTP/1.")) || !whole && bytes.HasPrefix(rest, []byte("/"))
}

func writeAny(conn net.Conn, data []byte) (err error) {
	if len(data) > 0 {
		_, err = conn.Write(data)
	}
	return err
}

// A session serves one client's connection over one connection to the server at a
// time. The two speak the same version of HTTP.
type session struct {
	*Interceptor
	Conn
	ctx       context.Context //nolint:containedctx // It is the session's lifetime, which net/http's callbacks need.
	encrypted bool
	transport *http.Transport
	// serving is held for reading by each request.
	serving sync.RWMutex
}

func (s *session) serve(client *clientConn) {
	server := &serverSide{session: s}
	var conn net.Conn = client
	if s.encrypted {
		tlsConn := tls.Server(client, &tls.Config{GetConfigForClient: server.negotiate})
		// The handshake with the server is part of this one, and has a bound of its own.
		_ = client.SetDeadline(time.Now().Add(2 * patience))
		if tlsConn.HandshakeContext(s.ctx) != nil {
			return
		}
		_ = client.SetDeadline(time.Time{})
		conn = tlsConn
	} else {
		server.keep(s.Server, nil)
	}
	s.transport = server.newTransport()
	httpServer := http.Server{
		Handler: s, ReadHeaderTimeout: patience, MaxHeaderBytes: maxHeadBytes, DisableGeneralOptionsHandler: true,
		HTTP2: &http.HTTP2Config{MaxConcurrentStreams: maxStreams, MaxReadFrameSize: 64 << 10}, ErrorLog: log.New(io.Discard, "", 0),
	}
	_ = httpServer.Serve(&oneConnListener{conn: conn, client: client})
	// HTTP/2 closes the connection without waiting for its requests to be delivered.
	s.serving.Lock()
	defer s.serving.Unlock()
	s.transport.CloseIdleConnections()
}
