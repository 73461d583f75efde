package secret

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	realValue  = "the-real-value"
	otherValue = "the-other-value"
	// testWait bounds what would otherwise hang a failing test.
	testWait = 20 * time.Second
)

// A rig is a server on loopback, and an Interceptor that takes it for target.
type rig struct {
	*Interceptor
	t      *testing.T
	target Host
	server *httptest.Server
	// stop ends the Interceptor's context, and sessions counts the calls of Serve.
	ctx      context.Context //nolint:containedctx // It is the rig's lifetime.
	stop     context.CancelFunc
	sessions sync.WaitGroup

	mu   sync.Mutex
	seen []*http.Request
}

type rigOptions struct {
	// target is api.test:443 if empty. The server's certificate is for certifiedAs, or else for target.
	target             Host
	certifiedAs        string
	plain, noHTTP2     bool
	untrustedAuthority bool
	handler            http.HandlerFunc
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newRig(t *testing.T, o rigOptions) *rig {
	t.Helper()
	if o.target.Name == "" {
		o.target = Host{"api.test", 443}
	}
	if o.certifiedAs == "" {
		o.certifiedAs = o.target.Name
	}
	r := &rig{t: t, target: o.target}
	r.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.mu.Lock()
		r.seen = append(r.seen, request.Clone(context.Background()))
		r.mu.Unlock()
		if o.handler != nil {
			o.handler(w, request)
		}
	}))
	r.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	company := must(New(Config{Secrets: []Secret{{Hosts: []Host{{Name: o.certifiedAs}}}}}))
	if o.plain {
		r.server.Start()
	} else {
		r.server.TLS = &tls.Config{Certificates: []tls.Certificate{*company.certificates[o.certifiedAs]}, NextProtos: []string{"h2", "http/1.1"}}
		if r.server.EnableHTTP2 = !o.noHTTP2; o.noHTTP2 {
			r.server.TLS.NextProtos = nil
		}
		r.server.StartTLS()
	}
	config := Config{Headers: []string{"x-company-key"}, Roots: company.Certificate(), Secrets: []Secret{
		{Name: "TOKEN", Value: realValue, Hosts: []Host{{Name: o.target.Name}}},
		{Name: "OTHER", Value: otherValue, Hosts: []Host{{Name: "other.test"}, {Name: o.target.Name, Port: 1}}},
	}}
	if o.untrustedAuthority {
		config.Roots = nil
	}
	r.Interceptor = must(New(config))
	r.ctx, r.stop = context.WithCancel(context.Background())
	t.Cleanup(func() {
		r.stop()
		r.awaitSessions()
		r.server.Close()
	})
	return r
}

func (r *rig) awaitSessions() {
	r.t.Helper()
	done := make(chan struct{})
	go func() { r.sessions.Wait(); close(done) }()
	select {
	case <-done:
	case <-time.After(testWait):
		r.t.Fatal("Serve does not return")
	}
}

// arrived returns what has reached the server's handler.
func (r *rig) arrived() []*http.Request {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.seen
}

func (r *rig) lastRequest() *http.Request {
	r.t.Helper()
	all := r.arrived()
	if len(all) == 0 {
		r.t.Fatal("no request has reached the server")
	}
	return all[len(all)-1]
}

func tcpPair() (near, far *net.TCPConn) {
	listener := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer listener.Close()
	near = must(net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))) //nolint:forcetypeassert // It is a TCP listener.
	_ = near.SetDeadline(time.Now().Add(testWait))
	return near, must(listener.AcceptTCP())
}

// connect returns a client's connection, whose other end the Interceptor serves.
func (r *rig) connect() *net.TCPConn {
	dial := func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", r.server.Listener.Addr().String())
	}
	near, far := tcpPair()
	r.t.Cleanup(func() { _ = near.Close() })
	server := must(dial(r.ctx))
	r.sessions.Go(func() {
		if served, _ := r.Serve(r.ctx, Conn{Target: r.target, Client: far, Server: server, Dial: dial}); !served {
			_, _ = far.Close(), server.Close()
		}
	})
	return near
}

// tlsConfig trusts the run's authority alone.
func (r *rig) tlsConfig() *tls.Config {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(r.Certificate())
	return &tls.Config{RootCAs: pool, ServerName: r.target.Name}
}

func (r *rig) transport(http2 bool) *http.Transport {
	return &http.Transport{
		DialContext:     func(context.Context, string, string) (net.Conn, error) { return r.connect(), nil },
		TLSClientConfig: r.tlsConfig(), ForceAttemptHTTP2: http2, DisableCompression: true,
	}
}

func request(method, url string, body io.Reader, headers ...string) *http.Request {
	r := must(http.NewRequestWithContext(context.Background(), method, url, body))
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Add(name, value)
	}
	return r
}

// send returns the status and the body of the reply.
func send(t *testing.T, transport http.RoundTripper, r *http.Request) (int, string) {
	t.Helper()
	reply, err := transport.RoundTrip(r)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		t.Fatal(err)
	}
	return reply.StatusCode, string(body)
}

// sendRaw writes an HTTP/1 request as it is given, and returns the reply's status.
func sendRaw(t *testing.T, conn net.Conn, text string) int {
	t.Helper()
	must(io.WriteString(conn, text))
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	return reply.StatusCode
}

func onBothVersions(t *testing.T, test func(t *testing.T, http2 bool)) {
	t.Helper()
	t.Run("http1", func(t *testing.T) { test(t, false) })
	t.Run("http2", func(t *testing.T) { test(t, true) })
}

func bearer() string { return "Authorization: Bearer " + StandIn("TOKEN") }
