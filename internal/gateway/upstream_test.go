package gateway

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/gateway/policy"
	"github.com/cgrun/cgrun/internal/gateway/protocol"
	"github.com/cgrun/cgrun/internal/must"
)

// recordingProxy answers 200, and says at once what it was asked.
func recordingProxy(conn net.Conn) {
	if r, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
		_, _ = fmt.Fprintf(conn, "HTTP/1.0 200 OK\r\n\r\n%s %s %s", r.Method, r.RequestURI, r.Header.Get("Proxy-Authorization"))
	}
}

func TestAnUpstreamProxyGetsOnlyCheckedRequests(t *testing.T) {
	upstream := "http://me:p%40ss@" + tcpServer(t, recordingProxy)
	_, port, _ := net.SplitHostPort(tcpServer(t, countAfterEOF))
	_, _, proxy := start(t, protocol.Setup{
		Rules: []string{"far.test", "near.test", "loopback.test"}, Upstream: policy.Upstream{HTTP: upstream, HTTPS: upstream, NoProxy: "near.test"},
	})
	const credentials = " Basic bWU6cEBzcw=="
	for request, want := range map[string]string{
		"CONNECT far.test:443":          established + "CONNECT far.test:443" + credentials,
		"GET http://far.test/a%2Fb?c":   "GET http://far.test/a%2Fb?c" + credentials,
		"CONNECT secret.test:443":       "add --allow-host secret.test\n",
		"GET http://secret.test/":       "add --allow-host secret.test\n",
		"CONNECT loopback.test:" + port: "add --allow-host 127.0.0.1:" + port + "\n",
		"CONNECT near.test:443":         "no such host\n",
	} {
		if got := talk(t, proxy, request+" HTTP/1.0\r\n\r\n"); !strings.HasSuffix(got, want) {
			t.Errorf("%q: got %q, want it to end %q", request, got, want)
		}
	}
}

func TestAnUpstreamRefusalIsNotADenial(t *testing.T) {
	upstream := tcpServer(t, func(conn net.Conn) {
		_, _ = http.ReadRequest(bufio.NewReader(conn))
		_, _ = io.WriteString(conn, "HTTP/1.1 407 Who\r\n\r\n")
	})
	s, _, proxy := start(t, protocol.Setup{Rules: []string{"far.test"}, Upstream: policy.Upstream{HTTPS: upstream}})
	got := talk(t, proxy, "CONNECT far.test:443 HTTP/1.1\r\n\r\n")
	if denied := s.denials.take(); !strings.HasPrefix(got, "HTTP/1.1 502") || !strings.Contains(got, "answered 407") || len(denied) != 0 {
		t.Errorf("got %q and the denials %v", got, denied)
	}
}

func TestWithdrawingAnAddressCutsATunnelThroughAnUpstreamProxy(t *testing.T) {
	upstream := tcpServer(t, func(conn net.Conn) {
		_, _ = http.ReadRequest(bufio.NewReader(conn))
		_, _ = io.WriteString(conn, established)
		echo(conn)
	})
	s, _, proxy := start(t, protocol.Setup{Rules: []string{"loopback.test", "127.0.0.1"}, Upstream: policy.Upstream{HTTPS: upstream}})
	tunnel := openTunnel(t, proxy, "loopback.test:443")
	must.Do(t, s.setRules(sure(policy.ParseRules([]string{"loopback.test"}))))
	_, _ = io.WriteString(tunnel, "x")
	if n, err := tunnel.Read(make([]byte, 1)); n > 0 || err == nil {
		t.Error("the tunnel still carries data")
	}
}
