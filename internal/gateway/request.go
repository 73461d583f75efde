package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cgrun/cgrun/internal/gateway/policy"
)

const (
	maxIdleConnections = 64
	// lastWriteWait is how long the transport may take from saying that it has written a
	// request to beginning its last write, which it does not announce.
	lastWriteWait = 200 * time.Millisecond
)

// newTransport returns the client side of plain requests. It is told of no upstream proxy,
// because it would then share one connection among hosts, whose rules and counts differ.
func (s *server) newTransport() *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			t, err := policy.ParseTarget(address)
			if err != nil {
				return nil, err
			}
			return s.dialVia(ctx, t, s.setup.Upstream.ForRequest(t), false)
		},
		DialTLSContext: s.dialTLS, DisableCompression: true, ExpectContinueTimeout: time.Second, MaxResponseHeaderBytes: 4 * maxHeaderBytes,
		MaxIdleConns: maxIdleConnections, MaxIdleConnsPerHost: maxIdleConnections, IdleConnTimeout: idleWait,
	}
}

func (s *server) dialTLS(ctx context.Context, _, address string) (net.Conn, error) {
	t, err := policy.ParseTarget(address)
	if err != nil {
		return nil, err
	}
	r, err := s.dial(ctx, t)
	if err != nil {
		return nil, err
	}
	return s.verify(ctx, r, nil)
}

// verify starts TLS on r, or else closes it. The server's certificate must be for the name that
// was dialled, whatever name a client has asked for.
func (s *server) verify(ctx context.Context, r *remote, protocols []string) (*tls.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialWait)
	defer cancel()
	secure := tls.Client(r, &tls.Config{ServerName: r.target.Host, RootCAs: s.secrets.Roots(r.target), NextProtos: protocols})
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = r.Close()
		return nil, err
	}
	return secure, nil
}

// serveRequest passes on a request for a whole URL.
func (s *server) serveRequest(w http.ResponseWriter, r *http.Request, t policy.Target) {
	s.relay(w, r, t, s.transport, func(out *http.Request) {
		if proxy := s.setup.Upstream.ForRequest(t); proxy != nil && out.URL.Scheme == "http" {
			// This puts the whole URL in the request line.
			out.URL.Opaque = "//" + out.URL.Host + out.URL.EscapedPath()
			authorize(out.Header, proxy)
		}
	})
}

// An exchange is one request on its way to a server, and the answer on its way back.
type exchange struct {
	client *client
	// remote is set once the request has a connection.
	remote atomic.Pointer[remote]
	// written is closed when the transport is done with the request, and over when the whole
	// exchange is.
	written, over chan struct{}
}

// errUpgraded ends an exchange whose connection went on in another protocol.
var errUpgraded = errors.New("the connection was upgraded")

// relay sends a client's request to t, as changed by rewrite, and the answer back.
func (s *server) relay(w http.ResponseWriter, r *http.Request, t policy.Target, transport http.RoundTripper, rewrite func(out *http.Request)) {
	x := &exchange{client: clientOf(r), written: make(chan struct{}), over: make(chan struct{})}
	x.client.sendingTo.Store(&t.Host)
	defer x.client.sendingTo.Store(nil)
	defer close(x.over)

	// A client may close its side as soon as it has sent a request, which must still arrive.
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	defer cancel()
	defer context.AfterFunc(r.Context(), func() {
		s.outliveClient(x, r.ProtoMajor == 1)
		cancel()
	})()
	markWritten := sync.OnceFunc(func() { close(x.written) })
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn:      func(got httptrace.GotConnInfo) { x.remote.Store(remoteUnder(got.Conn)) },
		WroteRequest: func(httptrace.WroteRequestInfo) { markWritten() },
	})

	proxy := httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, BufferPool: &buffers,
		Rewrite: func(p *httputil.ProxyRequest) {
			// ReverseProxy cleans these for a server that trusts it. A forward proxy must not.
			p.Out.URL.RawQuery = p.In.URL.RawQuery
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				if values, ok := p.In.Header[name]; ok {
					p.Out.Header[name] = values
				}
			}
			rewrite(p.Out)
		},
		ModifyResponse: func(answer *http.Response) error {
			// Without this, net/http would guess a type for an answer that has none.
			w.Header()["Content-Type"] = nil
			if answer.StatusCode == http.StatusSwitchingProtocols {
				return s.upgrade(w, x, answer)
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if x.client.sendingTo.Store(nil); !errors.Is(err, errUpgraded) {
				status, reason, cause := s.explain(t, err)
				refuse(w, status, reason, cause)
			}
		},
	}
	// ReverseProxy panics if an answer breaks off. A mere close would look like its end.
	finished := false
	defer func() {
		if !finished && r.ProtoMajor == 1 {
			flush(x.client.TCPConn)
			reset(x.client.TCPConn)
		}
	}()
	_ = http.NewResponseController(w).EnableFullDuplex()
	proxy.ServeHTTP(w, r.WithContext(ctx))
	finished = true
}

func remoteUnder(conn net.Conn) *remote {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	r, _ := conn.(*remote)
	return r
}

// outliveClient returns when a request whose client has stopped sending may be cancelled, which
// is not before it has been delivered. An HTTP/1 client may still be reading even then.
func (s *server) outliveClient(x *exchange, mayBeReading bool) {
	select {
	case <-x.over:
		return
	case <-x.written:
	}
	select {
	case <-x.over:
		return
	case <-time.After(lastWriteWait):
	}
	if r := x.remote.Load(); r != nil {
		r.awaitWrite()
		if mayBeReading {
			s.awaitAnswer(x.client, x.over, &r.counts.received)
		}
	}
}

// upgrade joins the two connections of an exchange, as for a tunnel. ReverseProxy would do it
// too, but loses early data, resets and abandoned connections.
func (s *server) upgrade(w http.ResponseWriter, x *exchange, answer *http.Response) error {
	stream, ok := answer.Body.(io.ReadWriteCloser)
	r := x.remote.Load()
	if !ok || r == nil {
		return errors.New("it switched protocols unasked")
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer conn.Close()
	head := *answer
	head.Body = nil
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	if _, err := stream.Write(early); err == nil && head.Write(buffered) == nil && buffered.Flush() == nil {
		// r counts these bytes itself.
		s.join(x.client, conn, &remote{Conn: upgraded{r, stream}, socket: r.socket, counts: new(hostCounts), withdrawn: r.withdrawn})
	}
	return errUpgraded
}

// upgraded is a connection whose data goes through the body of a 101 answer.
type upgraded struct {
	net.Conn
	stream io.ReadWriteCloser
}

func (u upgraded) Read(p []byte) (int, error)  { return u.stream.Read(p) }
func (u upgraded) Write(p []byte) (int, error) { return u.stream.Write(p) }

func (u upgraded) CloseWrite() error {
	closeWrite(u.stream)
	return nil
}
