package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/cgrun/cgrun/internal/gateway/policy"
)

const (
	maxHeaderBytes = 64 << 10
	// headerWait is how long a client has for a request's header, and idleWait how long its
	// connection is kept between requests.
	headerWait = 30 * time.Second
	idleWait   = 90 * time.Second
	// lingerWait is how long a client may go on sending after a refusal. Closing a socket with
	// unread bytes resets the connection, and the client could lose the answer.
	lingerWait = 10 * time.Second

	// These bound what one HTTP/2 client may make the gateway hold.
	maxStreams    = 100
	maxFrameBytes = 64 << 10
	requestWindow = 128 << 10
)

type clientKey struct{}

// clientOf returns the client that sent a request to serveHTTP.
func clientOf(r *http.Request) *client { return r.Context().Value(clientKey{}).(*client) }

// serveHTTP serves the requests of one client, in the background. conn is the client, or
// something that wraps it and closes it.
func serveHTTP(c *client, conn net.Conn, handler http.HandlerFunc) {
	server := &http.Server{
		Handler: handler, MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: headerWait, IdleTimeout: idleWait, DisableGeneralOptionsHandler: true,
		BaseContext: func(net.Listener) context.Context { return context.WithValue(context.Background(), clientKey{}, c) },
		HTTP2:       &http.HTTP2Config{MaxConcurrentStreams: maxStreams, MaxReadFrameSize: maxFrameBytes, MaxReceiveBufferPerConnection: requestWindow},
	}
	_ = server.Serve(&oneConnection{conn: conn})
}

// oneConnection is a listener that has one connection to give.
type oneConnection struct {
	conn  net.Conn
	given sync.Once
}

func (l *oneConnection) Accept() (conn net.Conn, err error) {
	err = io.EOF
	l.given.Do(func() { conn, err = l.conn, nil })
	return conn, err
}

func (l *oneConnection) Close() error   { return nil }
func (l *oneConnection) Addr() net.Addr { return l.conn.LocalAddr() }

func (s *server) serveProxy(c *client) {
	serveHTTP(c, c, func(w http.ResponseWriter, r *http.Request) {
		t, err := targetOf(r)
		// A forwarded port may lead to a host that no secret names.
		_, forwarded := s.forwardOf(t)
		switch {
		case err != nil:
			refuse(w, http.StatusBadRequest, "", err)
		case r.Method == http.MethodConnect:
			s.serveConnect(w, clientOf(r), t)
		case forwarded, s.insertSecrets(w, r, t, r.URL.Scheme == "https"):
			s.serveRequest(w, r, t)
		}
	})
}

func targetOf(r *http.Request) (policy.Target, error) {
	if r.Method == http.MethodConnect {
		t, err := policy.ParseTarget(r.URL.Host)
		if err == nil && t.Port == 0 {
			err = errors.New("CONNECT needs a port")
		}
		return t, err
	}
	if r.URL.User != nil {
		return policy.Target{}, errors.New("credentials go in the Authorization header, and not in the URL")
	}
	return urlTarget(r.URL)
}

func urlTarget(u *url.URL) (policy.Target, error) {
	port := map[string]uint16{"http": 80, "https": 443}[u.Scheme]
	if port == 0 {
		return policy.Target{}, errors.New("this is a proxy, which takes CONNECT or a whole http:// or https:// URL")
	}
	t, err := policy.ParseTarget(strings.TrimSuffix(u.Host, ":"))
	t.Port = cmp.Or(t.Port, port)
	return t, err
}

func (s *server) serveConnect(w http.ResponseWriter, c *client, t policy.Target) {
	early, err := takeOver(w)
	if err != nil {
		return
	}
	defer c.Close()
	r, err := s.connect(c, len(early), t, s.dial)
	if err != nil {
		status, reason, cause := s.explain(t, err)
		writeRefusal(c, status, reason, cause)
		return
	}
	_, _ = io.WriteString(c, "HTTP/1.1 200 Connection established\r\n\r\n")
	s.carry(c, early, r)
}

// takeOver makes the caller the owner of the client's connection, and returns what had been
// read from it beyond the request.
func takeOver(w http.ResponseWriter) (early []byte, err error) {
	_, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, err
	}
	return buffered.Peek(buffered.Reader.Buffered())
}

// explain turns a failure to reach t into an answer. Most clients show only the status line of
// a refused CONNECT, so the remedy for a denial is there too.
func (s *server) explain(t policy.Target, err error) (status int, reason string, cause error) {
	if denied, ok := errors.AsType[*policy.DeniedError](err); ok {
		return http.StatusForbidden, "Forbidden by cgrun: " + s.setup.Names.Rename(denied.Remedy()), s.setup.Names.RenameError(denied)
	}
	return http.StatusBadGateway, "", fmt.Errorf("cannot reach %s: %w", t, err)
}

// refuse answers a request, and ends an HTTP/1 connection. An empty reason is the usual one.
func refuse(w http.ResponseWriter, status int, reason string, cause error) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, "cgrun: "+cause.Error(), status)
		return
	}
	defer conn.Close()
	writeRefusal(conn, status, reason, cause)
}

func writeRefusal(conn net.Conn, status int, reason string, cause error) {
	if c, ok := conn.(*client); ok {
		c.sendingTo.Store(nil)
	}
	body := "cgrun: " + cause.Error() + "\n"
	answer := http.Response{
		ProtoMajor: 1, ProtoMinor: 1, StatusCode: status, Status: reason, Close: true,
		Header: http.Header{"Content-Type": {"text/plain; charset=utf-8"}}, ContentLength: int64(len(body)), Body: io.NopCloser(strings.NewReader(body)),
	}
	// One write keeps the answer in one packet, for clients that read only once.
	var whole strings.Builder
	_ = answer.Write(&whole)
	_ = conn.SetDeadline(time.Now().Add(lingerWait))
	_, _ = io.WriteString(conn, whole.String())
	closeWrite(conn)
	_, _ = io.Copy(io.Discard, conn)
}
