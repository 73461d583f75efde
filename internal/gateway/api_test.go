package gateway

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/gateway/policy"
	"github.com/cgrun/cgrun/internal/gateway/protocol"
	"github.com/cgrun/cgrun/internal/gateway/secret"
)

const realValue = "the-real-value"

// An api is a server on loopback, and a gateway that has the secret TOKEN for it.
type api struct {
	*server
	t      *testing.T
	proxy  string
	target policy.Target

	seenMu sync.Mutex
	seen   []*http.Request
}

type apiOptions struct {
	// host is loopback.test if empty. The server's certificate is for certifiedAs, or else for host.
	host, certifiedAs  string
	plain, noHTTP2     bool
	untrustedAuthority bool
	upstream           policy.Upstream
	handler            http.HandlerFunc
}

func sure[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newAPI(t *testing.T, o apiOptions) *api {
	t.Helper()
	r := &api{t: t, target: sure(policy.ParseTarget(cmp.Or(o.host, "loopback.test")))}
	origin := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.seenMu.Lock()
		r.seen = append(r.seen, request.Clone(context.Background()))
		r.seenMu.Unlock()
		if o.handler != nil {
			o.handler(w, request)
		}
	}))
	origin.Config.ErrorLog = log.New(io.Discard, "", 0)
	certified := sure(policy.ParseTarget(cmp.Or(o.certifiedAs, r.target.Host)))
	company := sure(secret.NewKeeper(secret.Config{Secrets: []secret.Secret{{Hosts: []policy.Target{certified}}}}))
	if o.plain {
		origin.Start()
	} else {
		origin.TLS = &tls.Config{Certificates: []tls.Certificate{company.Certificate(certified)}, NextProtos: []string{"h2", "http/1.1"}}
		if origin.EnableHTTP2 = !o.noHTTP2; o.noHTTP2 {
			origin.TLS.NextProtos = nil
		}
		origin.StartTLS()
	}
	t.Cleanup(origin.Close)
	config := secret.Config{Headers: []string{"x-company-key"}, Roots: company.Authority(), Secrets: []secret.Secret{
		{Name: "TOKEN", Value: realValue, Hosts: []policy.Target{r.target}},
		{Name: "OTHER", Value: "the-other-value", Hosts: []policy.Target{{Host: "other.test"}, {Host: r.target.Host, Addr: r.target.Addr, Port: 1}}},
	}}
	if o.untrustedAuthority {
		config.Roots = nil
	}
	r.target.Port = uint16(origin.Listener.Addr().(*net.TCPAddr).Port)
	r.server, _, r.proxy = start(t, protocol.Setup{Rules: []string{r.target.Host, "127.0.0.1"}, Secrets: config, Upstream: o.upstream})
	return r
}

// awaitSessions waits until the gateway has no client, and no connection to the server.
func (r *api) awaitSessions() {
	r.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		r.mu.Lock()
		clients, remotes := len(r.clients), len(r.remotes)
		r.mu.Unlock()
		if clients+remotes == 0 {
			return
		} else if time.Now().After(deadline) {
			r.t.Fatalf("%d clients and %d connections to the server are left", clients, remotes)
		}
	}
}

// arrived returns what has reached the server's handler.
func (r *api) arrived() []*http.Request {
	r.seenMu.Lock()
	defer r.seenMu.Unlock()
	return r.seen
}

func (r *api) lastRequest() *http.Request {
	r.t.Helper()
	all := r.arrived()
	if len(all) == 0 {
		r.t.Fatal("no request has reached the server")
	}
	return all[len(all)-1]
}

func (r *api) connect() *net.TCPConn { return openTunnel(r.t, r.proxy, r.target.String()) }

// tlsConfig trusts the run's authority alone.
func (r *api) tlsConfig() *tls.Config {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(r.secrets.Authority())
	return &tls.Config{RootCAs: pool, ServerName: r.target.Host}
}

// client sends every request to the server, whatever its URL says.
func (r *api) client(http2 bool) *http.Transport {
	return &http.Transport{
		DialContext:     func(context.Context, string, string) (net.Conn, error) { return r.connect(), nil },
		TLSClientConfig: r.tlsConfig(), ForceAttemptHTTP2: http2, DisableCompression: true,
	}
}

// askProxy sends the proxy a request for a whole URL, with no tunnel, and returns the status.
func (r *api) askProxy(method, scheme string) int {
	whole := url.URL{Scheme: scheme, Host: r.target.String(), Path: "/"}
	return sendRaw(r.t, connect(r.t, r.proxy), method+" "+whole.String()+" HTTP/1.1\r\nHost: other.test\r\n"+bearer()+"\r\n\r\n")
}

func newRequest(method, url string, body io.Reader, headers ...string) *http.Request {
	r := sure(http.NewRequestWithContext(context.Background(), method, url, body))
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
	sure(io.WriteString(conn, text))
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

func bearer() string { return "Authorization: Bearer " + secret.StandIn("TOKEN") }
