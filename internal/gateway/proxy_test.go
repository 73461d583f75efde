package gateway

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
)

func proxied(proxy string, base *http.Client) *http.Client {
	transport := base.Transport.(*http.Transport).Clone()
	transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: proxy})
	transport.ExpectContinueTimeout = patience
	return &http.Client{Transport: transport, Timeout: patience}
}

func mirror(w http.ResponseWriter, r *http.Request) {
	n, _ := io.Copy(io.Discard, r.Body)
	_, _ = fmt.Fprintf(w, "%s %s %s %d [%s]", r.Method, r.Host, r.RequestURI, n, r.Header.Get("Proxy-Authorization")+r.Header.Get("X-Hop")+r.Header.Get("X-Forwarded-For"))
}

func TestRequestsReachAnAllowedServer(t *testing.T) {
	for _, server := range []*httptest.Server{httptest.NewServer(http.HandlerFunc(mirror)), httptest.NewTLSServer(http.HandlerFunc(mirror))} {
		defer server.Close()
		address := server.Listener.Addr().String()
		s, _, proxy := start(t, allow(address))
		c, upload := proxied(proxy, server.Client()), strings.Repeat("x", 3<<20)
		for name, body := range map[string]io.Reader{"sized": strings.NewReader(upload), "chunked": io.MultiReader(strings.NewReader(upload))} {
			request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL+"/a%2Fb?q=%20;r=%", body)
			request.Header.Set("Expect", "100-continue")
			response, err := c.Do(request)
			must.Do(t, err)
			got, _ := io.ReadAll(response.Body)
			_ = response.Body.Close()
			if want := "POST " + address + " /a%2Fb?q=%20;r=% 3145728 []"; string(got) != want {
				t.Errorf("%s, %s: got %q, want %q", server.URL, name, got, want)
			}
		}
		if hosts := s.traffic.report(); len(hosts) != 1 || hosts[0].Connections != 1 || hosts[0].SentBytes < 6<<20 || hosts[0].ReceivedBytes == 0 {
			t.Errorf("%s: two requests on a kept connection counted as %+v", server.URL, hosts)
		}
	}
}

func TestTheServerSeesTheCheckedHostAndNoHopHeaders(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(mirror))
	defer server.Close()
	address := server.Listener.Addr().String()
	_, _, proxy := start(t, allow(address))
	got := talk(t, proxy, "GET "+server.URL+"?q HTTP/1.1\r\nHost: other.test\r\nProxy-Authorization: x\r\nConnection: x-hop\r\nX-Hop: y\r\nX-Forwarded-For: own\r\n\r\n")
	if !strings.HasSuffix(got, "GET "+address+" /?q 0 [own]") {
		t.Errorf("got %q", got)
	}
}

func TestEachRequestOfAConnectionIsChecked(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(mirror))
	defer server.Close()
	_, _, proxy := start(t, allow(server.Listener.Addr().String()))
	got := talk(t, proxy, "GET "+server.URL+"/ HTTP/1.1\r\nHost: x\r\n\r\nGET http://secret.test/ HTTP/1.1\r\nHost: x\r\n\r\n")
	if !strings.HasPrefix(got, "HTTP/1.1 200") || !strings.Contains(got, "HTTP/1.1 403") {
		t.Errorf("got %q", got)
	}
}

func TestAnUpgradeBecomesATunnel(t *testing.T) {
	server := tcpServer(t, func(conn net.Conn) {
		from := bufio.NewReader(conn)
		if r, err := http.ReadRequest(from); err == nil && r.Header.Get("Upgrade") == "echo" {
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\nhello ")
			_, _ = io.Copy(conn, from)
		}
	})
	_, _, proxy := start(t, allow(server))
	got := talk(t, proxy, "GET http://"+server+"/ HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\nearly")
	if !strings.HasPrefix(got, "HTTP/1.1 101") || !strings.Contains(got, "Upgrade: echo") || !strings.HasSuffix(got, "\r\n\r\nhello early") {
		t.Errorf("got %q", got)
	}
}

func TestAnAnswerIsStreamedAsItIs(t *testing.T) {
	server := tcpServer(t, func(conn net.Conn) {
		_, _ = http.ReadRequest(bufio.NewReader(conn))
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n<html>first\n")
		<-t.Context().Done()
	})
	_, _, proxy := start(t, allow(server))
	conn := connect(t, proxy)
	_, _ = io.WriteString(conn, "GET http://"+server+"/ HTTP/1.1\r\nHost: x\r\n\r\n")
	answer, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // It never ends.
	must.Do(t, err)
	if line, err := bufio.NewReader(answer.Body).ReadString('\n'); line != "<html>first\n" || answer.Header["Content-Type"] != nil {
		t.Errorf("got %q, %v, with %v", line, err, answer.Header)
	}
}

func TestAResetStaysAReset(t *testing.T) {
	server := tcpServer(t, func(conn net.Conn) {
		_, _ = http.ReadRequest(bufio.NewReader(conn))
		_, _ = io.WriteString(conn, "HTTP/1.0 200 OK\r\n\r\nthe first half")
		flush(conn.(*net.TCPConn))
		reset(conn.(*net.TCPConn))
	})
	_, _, proxy := start(t, allow(server))
	for name, conn := range map[string]*net.TCPConn{"tunnel": openTunnel(t, proxy, server), "plain": connect(t, proxy)} {
		_, _ = io.WriteString(conn, "GET http://"+server+"/ HTTP/1.0\r\n\r\n")
		if got, err := io.ReadAll(conn); !errors.Is(err, syscall.ECONNRESET) || !strings.HasSuffix(string(got), "the first half") {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestDenialsNameTheFlagAndAreCounted(t *testing.T) {
	server := tcpServer(t, func(net.Conn) { t.Error("a denied request reached the server") })
	_, port, _ := net.SplitHostPort(server)
	s, dns, proxy := start(t, allow("loopback.test", "other.test:443"))
	for request, flag := range map[string]string{
		"GET http://secret.test/":       "secret.test",
		"CONNECT SECRET.test:443":       "secret.test",
		"GET https://other.test:22/":    "other.test:22",
		"CONNECT " + server:             server,
		"CONNECT loopback.test:" + port: server,
	} {
		got := talk(t, proxy, request+" HTTP/1.1\r\nHost: x\r\n\r\n")
		if !strings.HasPrefix(got, "HTTP/1.1 403 Forbidden by cgrun: add --allow-host "+flag+"\r\n") || !strings.HasSuffix(got, "add --allow-host "+flag+"\n") {
			t.Errorf("%s: got %q", request, got)
		}
	}
	counts := map[string]int{}
	for _, d := range s.denials.take() {
		counts[d.Host] += d.Count
	}
	if got, want := fmt.Sprint(counts), "map[127.0.0.1:1 loopback.test:1 other.test:1 secret.test:2]"; got != want {
		t.Errorf("denied %s, want %s", got, want)
	}
	if asked := dns.questions(); slices.ContainsFunc(asked, func(name string) bool { return !strings.HasPrefix(name, "loopback.test.") }) {
		t.Errorf("a name that is not allowed was looked up: %v", asked)
	}
}

func TestADeniedUploadGetsItsAnswer(t *testing.T) {
	_, _, proxy := start(t, allow())
	const size = 20 << 20
	got := talk(t, proxy, fmt.Sprintf("POST http://secret.test/ HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s", size, strings.Repeat("x", size)))
	if !strings.HasPrefix(got, "HTTP/1.1 403") {
		t.Errorf("got %q", got)
	}
}

func TestANameIsResolvedOnce(t *testing.T) {
	server := tcpServer(t, countAfterEOF)
	_, port, _ := net.SplitHostPort(server)
	_, dns, proxy := start(t, allow("*.test", server))
	if got := talk(t, proxy, "CONNECT loopback.test:"+port+" HTTP/1.1\r\n\r\n"); !strings.HasSuffix(got, "0 bytes") {
		t.Errorf("got %q", got)
	}
	if asked := slices.DeleteFunc(dns.questions(), func(name string) bool { return name != "loopback.test." }); len(asked) != 1 {
		t.Errorf("asked %v", asked)
	}
	if got := talk(t, proxy, "CONNECT absent.test:"+port+" HTTP/1.1\r\n\r\n"); !strings.HasPrefix(got, "HTTP/1.1 502") || !strings.Contains(got, "no such host") {
		t.Errorf("got %q", got)
	}
}

func TestMalformedRequestsGoNowhere(t *testing.T) {
	var reached atomic.Bool
	server := tcpServer(t, func(net.Conn) { reached.Store(true) })
	_, _, proxy := start(t, allow(server))
	post := "POST http://" + server + "/ HTTP/1.1\r\n"
	for request, status := range map[string]string{
		"GET / HTTP/1.1\r\n":                                              "400",
		"OPTIONS * HTTP/1.1\r\n":                                          "400",
		"GET ftp://" + server + "/ HTTP/1.1\r\n":                          "400",
		"GET http://" + server + "@other.test/ HTTP/1.1\r\n":              "400",
		"GET http://" + server + "/\rx HTTP/1.1\r\n":                      "400",
		"CONNECT other.test HTTP/1.1\r\n":                                 "400",
		post + "Content-Length: 1\r\nContent-Length: 2\r\n":               "400",
		post + "Content-Length : 1\r\n":                                   "400",
		post + "Content-Length: -1\r\n":                                   "400",
		post + "Transfer-Encoding: gzip\r\n":                              "501",
		post + "X: a\rContent-Length: 1\r\n":                              "400",
		post + "X: " + strings.Repeat("x", maxHeaderBytes+8<<10) + "\r\n": "431",
	} {
		conn := connect(t, proxy)
		_, _ = io.WriteString(conn, request+"Host: "+server+"\r\n\r\n")
		if got, _ := bufio.NewReader(conn).ReadString('\n'); !strings.HasPrefix(got, "HTTP/1.1 "+status) || reached.Load() {
			t.Errorf("%.90q: got %q, want %s; the server was reached: %v", request, got, status, reached.Load())
		}
	}
}
