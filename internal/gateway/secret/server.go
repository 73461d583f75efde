package secret

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

// A serverSide makes a session's connections to the server.
type serverSide struct {
	*session
	// protocols are offered to the server. After the first handshake it is the one that was chosen.
	protocols []string

	mu sync.Mutex
	// first is the connection that was made before any request, or else firstErr is why it failed.
	first    net.Conn
	firstErr error
	firstAt  time.Time
}

// negotiate shakes hands with the server, so that the client can be given the protocol
// that the server chose. If that fails, the client's handshake still succeeds, so that
// it can be told the reason.
func (s *serverSide) negotiate(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	s.protocols = slices.DeleteFunc([]string{"h2", "http/1.1"}, func(protocol string) bool { return !slices.Contains(hello.SupportedProtos, protocol) })
	conn, err := s.handshake(hello.Context(), s.Server)
	if err == nil {
		s.protocols = nil
		if chosen := conn.ConnectionState().NegotiatedProtocol; chosen != "" {
			s.protocols = []string{chosen}
		}
		s.keep(conn, nil)
	} else {
		s.keep(nil, err)
	}
	return &tls.Config{Certificates: []tls.Certificate{*s.certificates[s.Target.Name]}, NextProtos: s.protocols, SessionTicketsDisabled: true}, nil
}

// handshake verifies the server for the name that was dialled, whatever name the client asked for.
func (s *serverSide) handshake(ctx context.Context, raw net.Conn) (*tls.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn := tls.Client(raw, &tls.Config{ServerName: s.Target.Name, RootCAs: s.roots(), NextProtos: s.protocols})
	if err := conn.HandshakeContext(ctx); err != nil {
		_ = raw.Close()
		return nil, err
	}
	return conn, nil
}

func (s *serverSide) keep(conn net.Conn, err error) {
	s.first, s.firstErr, s.firstAt = conn, err, time.Now()
}

// takeFirst returns the first connection or its error, once. It returns neither if the
// client has been silent for so long that the server may have hung up: net/http would
// not try another connection.
func (s *serverSide) takeFirst() (net.Conn, error) {
	const fresh = time.Second
	s.mu.Lock()
	defer s.mu.Unlock()
	conn, err := s.first, s.firstErr
	s.first, s.firstErr = nil, nil
	if conn != nil && time.Since(s.firstAt) > fresh {
		_ = conn.Close()
		conn = nil
	}
	return conn, err
}

func (s *serverSide) dial(context.Context, string, string) (net.Conn, error) {
	if conn, err := s.takeFirst(); conn != nil || err != nil {
		return conn, err
	}
	raw, err := s.Dial(s.ctx)
	if err != nil {
		return nil, err
	}
	conn := &boundConn{Conn: raw, unbind: context.AfterFunc(s.ctx, func() { _ = raw.Close() })}
	if !s.encrypted {
		return conn, nil
	}
	tlsConn, err := s.handshake(s.ctx, conn)
	if err != nil {
		return nil, err
	}
	return tlsConn, nil
}

func (s *serverSide) newTransport() *http.Transport {
	return &http.Transport{
		DialContext: s.dial, DialTLSContext: s.dial, ForceAttemptHTTP2: slices.Contains(s.protocols, "h2"),
		MaxConnsPerHost: 1, MaxResponseHeaderBytes: 4 * maxHeadBytes, DisableCompression: true, ExpectContinueTimeout: time.Second,
		HTTP2: &http.HTTP2Config{StrictMaxConcurrentRequests: true, MaxReceiveBufferPerStream: streamWindow, MaxReadFrameSize: 64 << 10},
	}
}
