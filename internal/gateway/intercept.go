package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cgrun/cgrun/internal/gateway/policy"
	"github.com/cgrun/cgrun/internal/gateway/secret"
)

const (
	// maxIntercepted bounds the requests that are under way to hosts with secrets, and so the
	// memory for their answers. One HTTP/2 connection can carry many.
	maxIntercepted = 256
	// answerWindow is how much of an answer an HTTP/2 server may send ahead of the client.
	answerWindow = 1 << 20
	// freshFor is how long a connection that has had no request is trusted to be open still.
	freshFor = time.Second
)

// intercept serves a client of a host that has a secret, and closes r. A protocol that begins
// with neither TLS nor HTTP, such as ssh, is carried as for any other host.
func (s *server) intercept(c *client, early []byte, r *remote) {
	switch o, ok := readOpening(c, r, early); {
	case ok && (o.isTLS() || o.isHTTP()):
		(&session{server: s, client: c, target: r.target, encrypted: o.isTLS()}).serve(o.fromClient, r)
	case ok && write(c, o.fromServer, new(atomic.Int64)) == nil:
		s.carryBytes(c, o.fromClient, r)
	default:
		reset(c.TCPConn)
		_ = r.Close()
	}
}

// A session serves one client's requests over one connection to the server at a time. The two
// connections speak the same version of HTTP.
type session struct {
	*server
	client    *client
	target    policy.Target
	encrypted bool
	// protocols are offered to the server. After the first handshake it is the one that was chosen.
	protocols []string
	toServer  *http.Transport
	// serving is held for reading by each request, and requests counts them.
	serving  sync.RWMutex
	requests atomic.Int32
	// first has the connection that was made before any request, until a request takes it.
	first atomic.Pointer[dialled]
}

// dialled is a connection to the server, or why there is none.
type dialled struct {
	conn net.Conn
	err  error
	at   time.Time
}

func (s *session) serve(opening []byte, r *remote) {
	defer r.Close()
	closed := make(chan struct{})
	var conn net.Conn = &reopened{Conn: s.client.TCPConn, unread: opening, closed: sync.OnceFunc(func() { close(closed) })}
	s.first.Store(&dialled{conn: r, at: time.Now()})
	if s.encrypted {
		var err error
		if conn, err = s.greet(conn, r); err != nil {
			return
		}
	}
	s.toServer = &http.Transport{
		DialContext: s.dialAgain, DialTLSContext: s.dialAgain, ForceAttemptHTTP2: slices.Contains(s.protocols, "h2"),
		MaxConnsPerHost: 1, IdleConnTimeout: idleWait, DisableCompression: true, ExpectContinueTimeout: time.Second, MaxResponseHeaderBytes: 4 * maxHeaderBytes,
		HTTP2: &http.HTTP2Config{StrictMaxConcurrentRequests: true, MaxReceiveBufferPerStream: answerWindow, MaxReadFrameSize: maxFrameBytes},
	}
	serveHTTP(s.client, conn, s.serveRequest)
	<-closed
	// HTTP/2 closes the connection without waiting for its requests to be delivered.
	s.serving.Lock()
	defer s.serving.Unlock()
	s.toServer.CloseIdleConnections()
}

// greet shakes hands with the client, and in the middle of that with the server, so that the
// client can be given the protocol that the server chose. If the server's handshake fails, the
// client's still succeeds, so that it can be told the reason.
func (s *session) greet(conn net.Conn, r *remote) (net.Conn, error) {
	// A client sends no data before its handshake is over, so the end of the run need not wait.
	s.client.sendingTo.Store(nil)
	ctx, cancel := context.WithTimeout(context.Background(), dialWait+headerWait)
	defer cancel()
	forServer, cancelServer := context.WithCancel(ctx)
	defer cancelServer()
	go func() {
		select {
		case <-s.finishing:
			cancelServer()
		case <-forServer.Done():
		}
	}()
	secure := tls.Server(conn, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		s.protocols = slices.DeleteFunc([]string{"h2", "http/1.1"}, func(name string) bool { return !slices.Contains(hello.SupportedProtos, name) })
		verified, err := s.verify(forServer, r, s.protocols)
		if err != nil {
			s.first.Store(&dialled{err: err})
		} else {
			chosen := verified.ConnectionState().NegotiatedProtocol
			s.protocols = slices.DeleteFunc(s.protocols, func(name string) bool { return name != chosen })
			s.first.Store(&dialled{conn: verified, at: time.Now()})
		}
		return &tls.Config{Certificates: []tls.Certificate{s.secrets.Certificate(s.target)}, NextProtos: s.protocols, SessionTicketsDisabled: true}, nil
	}})
	return secure, secure.HandshakeContext(ctx)
}

// dialAgain gives the transport the first connection, and a new one whenever the server has closed.
func (s *session) dialAgain(ctx context.Context, _, _ string) (net.Conn, error) {
	if first := s.first.Swap(nil); first != nil {
		// If the server had hung up meanwhile, net/http would not try another connection.
		if first.err != nil || time.Since(first.at) < freshFor {
			return first.conn, first.err
		}
		_ = first.conn.Close()
	}
	r, err := s.dial(ctx, s.target)
	if err != nil {
		return nil, err
	}
	if !s.encrypted {
		return r, nil
	}
	return s.verify(ctx, r, s.protocols)
}

func (s *session) serveRequest(w http.ResponseWriter, r *http.Request) {
	s.serving.RLock()
	defer s.serving.RUnlock()
	if !s.insertSecrets(w, r, s.target, s.encrypted) {
		return
	}
	s.requests.Add(1)
	s.client.sendingTo.Store(&s.target.Host)
	defer func() {
		// relay has said that nothing is left to send, and knows only of its own request.
		if s.requests.Add(-1) > 0 {
			s.client.sendingTo.Store(&s.target.Host)
		}
	}()
	select {
	case s.intercepted <- struct{}{}:
		defer func() { <-s.intercepted }()
	case <-time.After(headerWait):
		refuse(w, http.StatusServiceUnavailable, "", fmt.Errorf("%d requests to hosts with secrets are already under way", maxIntercepted))
		return
	}
	s.relay(w, r, s.target, s.toServer, func(out *http.Request) {
		// The request goes to this session's server, whatever its URL says.
		out.URL.Scheme, out.URL.User, out.URL.Host = "http", nil, s.target.String()
		if s.encrypted {
			out.URL.Scheme = "https"
		}
	})
}

// insertSecrets puts t's secrets into a request, if it has any. Or else it refuses the request,
// and reports false.
func (s *server) insertSecrets(w http.ResponseWriter, r *http.Request, t policy.Target, encrypted bool) bool {
	err := s.secrets.Authorize(r, t, encrypted)
	if errors.Is(err, secret.ErrWrongHost) {
		refuse(w, http.StatusMisdirectedRequest, "", err)
	} else if err != nil {
		refuse(w, http.StatusForbidden, "", err)
	}
	return err == nil
}
