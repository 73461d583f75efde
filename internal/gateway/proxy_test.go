package gateway

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/fault"
)

func client(proxy string, base *http.Client) *http.Client {
	transport := base.Transport.(*http.Transport).Clone()
	transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: proxy})
	transport.ExpectContinueTimeout = patience
	return &http.Client{Transport: transport, Timeout: patience}
}

func mirror(w http.ResponseWriter, r *http.Request) {
	n, _ := io.Copy(io.Discard, r.Body)
	_, _ = fmt.Fprintf(w, "%s %s %s %d [%s]", r.Method, r.Host, r.RequestURI, n, r.Header.Get("Proxy-Authorization")+r.Header.Get("X-Hop"))
}

func TestRequestsReachAnAllowedServer(t *testing.T) {
	for _, server := range []*httptest.Server{httptest.NewServer(http.HandlerFunc(mirror)), httptest.NewTLSServer(http.HandlerFunc(mirror))} {
		defer server.Close()
		address := server.Listener.Addr().String()
		c := client(startProxy(t, &Proxy{Rules: rules(t, address)}), server.Client())
		upload := strings.Repeat("x", 3<<20)
		for name, body := range map[string]io.Reader{"sized": strings.NewReader(upload), "chunked": io.MultiReader(strings.NewReader(upload))} {
			request, _ := http.NewRequest(http.MethodPost, server.URL+"/a%2Fb?q=%20", body)
			request.Header.Set("Expect", "100-continue")
			response, err := c.Do(request)
			if err != nil {
				t.Fatal(err)
			}
			got, _ := io.ReadAll(response.Body)
			_ = response.Body.Close()
			if want := "POST " + address + " /a%2Fb?q=%20 3145728 []"; string(got) != want {
				t.Errorf("%s, %s: got %q, want %q", server.URL, name, got, want)
			}
		}
	}
}

func TestTheServerSeesTheCheckedHostAndNoHopHeaders(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(mirror))
	defer server.Close()
	address := server.Listener.Addr().String()
	got := exchange(t, startProxy(t, &Proxy{Rules: rules(t, address)}),
		"GET "+server.URL+"?q HTTP/1.1\r\nHost: other.test\r\nProxy-Authorization: x\r\nConnection: x-hop\r\nX-Hop: y\r\n\r\n")
	if !strings.HasSuffix(got, "GET "+address+" /?q 0 []") || !strings.Contains(got, "Connection: close") {
		t.Errorf("got %q", got)
	}
}

func TestATunnelCarriesEarlyBytesAndAHalfClose(t *testing.T) {
	server := tcpServer(t, countAfterEOF)
	got := exchange(t, startProxy(t, &Proxy{Rules: rules(t, server)}), "CONNECT "+server+" HTTP/1.1\r\n\r\nearly")
	if want := "HTTP/1.1 200 Connection established\r\n\r\n5 bytes"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestDenialsNameTheFlagAndAreCounted(t *testing.T) {
	server := tcpServer(t, func(net.Conn) { t.Error("a denied request reached the server") })
	_, port, _ := net.SplitHostPort(server)
	var dns nameServer
	p := &Proxy{Rules: rules(t, "loopback.test", "other.test:443"), Names: fault.Names{string(fault.AllowHosts): "--allow-host"}, resolver: dns.start(t)}
	proxy := startProxy(t, p)
	for request, flag := range map[string]string{
		"GET http://secret.test/":       "secret.test",
		"CONNECT SECRET.test:443":       "secret.test",
		"CONNECT other.test:22":         "other.test:22",
		"CONNECT " + server:             server,
		"CONNECT loopback.test:" + port: server,
	} {
		got := exchange(t, proxy, request+" HTTP/1.1\r\n\r\n")
		if !strings.HasPrefix(got, "HTTP/1.1 403 Forbidden by cgrun: add --allow-host "+flag+"\r\n") || !strings.HasSuffix(got, "add --allow-host "+flag+"\n") {
			t.Errorf("%s: got %q", request, got)
		}
	}
	hosts, total := p.Denied()
	if want := "[{secret.test 2} {127.0.0.1 1} {loopback.test 1} {other.test 1}]"; fmt.Sprint(hosts) != want || total != 5 {
		t.Errorf("denied %v of %d", hosts, total)
	}
	if asked := dns.questions(); slices.ContainsFunc(asked, func(name string) bool { return !strings.HasPrefix(name, "loopback.test.") }) {
		t.Errorf("a name that is not allowed was looked up: %v", asked)
	}
}

func TestANameIsResolvedOnce(t *testing.T) {
	server := tcpServer(t, countAfterEOF)
	_, port, _ := net.SplitHostPort(server)
	var dns nameServer
	proxy := startProxy(t, &Proxy{Rules: rules(t, "*.test", server), resolver: dns.start(t)})
	if got := exchange(t, proxy, "CONNECT loopback.test:"+port+" HTTP/1.1\r\n\r\n"); !strings.HasSuffix(got, "0 bytes") {
		t.Errorf("got %q", got)
	}
	if asked := slices.DeleteFunc(dns.questions(), func(name string) bool { return name != "loopback.test." }); len(asked) != 1 {
		t.Errorf("asked %v", asked)
	}
	if got := exchange(t, proxy, "CONNECT absent.test:"+port+" HTTP/1.1\r\n\r\n"); !strings.HasPrefix(got, "HTTP/1.1 502") || !strings.Contains(got, "no such host") {
		t.Errorf("got %q", got)
	}
}

func TestTheListOfDenialsIsBounded(t *testing.T) {
	p := &Proxy{resolver: new(nameServer).start(t)}
	proxy := startProxy(t, p)
	for i := range maxDeniedHosts + 20 {
		exchange(t, proxy, fmt.Sprintf("CONNECT h%d.test:1 HTTP/1.1\r\n\r\n", i))
	}
	exchange(t, proxy, "CONNECT h7.test:1 HTTP/1.1\r\n\r\n")
	if hosts, total := p.Denied(); len(hosts) != maxDeniedHosts || total != maxDeniedHosts+21 || fmt.Sprint(hosts[0]) != "{h7.test 2}" {
		t.Errorf("%d hosts, %d in all, first %v", len(hosts), total, hosts[0])
	}
}

func TestMalformedRequestsGoNowhere(t *testing.T) {
	server := tcpServer(t, func(net.Conn) { t.Error("a malformed request reached the server") })
	proxy := startProxy(t, &Proxy{Rules: rules(t, server), resolver: new(nameServer).start(t)})
	post := "POST http://" + server + "/ HTTP/1.1\r\n"
	for request, status := range map[string]string{
		"GET / HTTP/1.1\r\nHost: " + server + "\r\n":                 "400",
		"GET https://" + server + "/ HTTP/1.1\r\n":                   "400",
		"GET http://" + server + "@other.test/ HTTP/1.1\r\n":         "400",
		"GET http://" + server + "/\rx HTTP/1.1\r\n":                 "400",
		"CONNECT other.test HTTP/1.1\r\n":                            "400",
		post + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n": "400",
		post + "Content-Length: 1\r\nContent-Length: 2\r\n":          "400",
		post + "Content-Length : 1\r\n":                              "400",
		post + "Content-Length: -1\r\n":                              "400",
		post + "Transfer-Encoding: gzip\r\n":                         "400",
		post + "X: a\rContent-Length: 1\r\n":                         "400",
		post + "X: " + strings.Repeat("x", maxHeadBytes) + "\r\n":    "431",
	} {
		if got := exchange(t, proxy, request+"\r\n"); !strings.HasPrefix(got, "HTTP/1.1 "+status) {
			t.Errorf("%.90q: got %q, want %s", request, got, status)
		}
	}
}

func TestConnectionsAreBoundedAndEndWithTheProxy(t *testing.T) {
	server := tcpServer(t, echo)
	p := &Proxy{Rules: rules(t, server)}
	proxy, stop := startServing(t, p.Serve)
	var tunnels []*bufio.Reader
	for range maxConnections {
		conn := connect(t, proxy)
		_, _ = io.WriteString(conn, "CONNECT "+server+" HTTP/1.1\r\n\r\n")
		tunnel := bufio.NewReader(conn)
		if h, err := readHead(tunnel); err != nil || !strings.Contains(h.line, "200") {
			t.Fatalf("tunnel %d: %q, %v", len(tunnels), h.line, err)
		}
		tunnels = append(tunnels, tunnel)
	}
	if got, _ := io.ReadAll(connect(t, proxy)); !strings.HasPrefix(string(got), "HTTP/1.1 503") {
		t.Errorf("past the limit: %q", got)
	}
	stop()
	for _, tunnel := range tunnels {
		if _, err := io.ReadAll(tunnel); err != nil {
			t.Fatalf("a tunnel after the end: %v", err)
		}
	}
}

// Whatever the proxy sends on, net/http must read as one request to the host
// that was checked.
func FuzzRequest(f *testing.F) {
	f.Add("GET http://a.test/x HTTP/1.1\r\nHost: b.test\r\n\r\nGET http://b.test/ HTTP/1.1\r\n\r\n")
	f.Add("POST http://a.test HTTP/1.1\r\nContent-Length: 002\r\nConnection: content-length\r\n\r\nabcd")
	f.Add("POST http://[::1]:8/ HTTP/1.1\nTransfer-Encoding: Chunked\n\n2;x\r\nab\r\n0\r\nT: 1\r\n\r\nmore")
	f.Fuzz(func(t *testing.T, raw string) {
		from := bufio.NewReader(strings.NewReader(raw))
		r, err := readRequest(from)
		if err != nil || r.tunnel() {
			return
		}
		var sent strings.Builder
		_ = r.outgoingHead(&hop{}).write(&sent)
		if copyBody(&sent, from, r.length) != nil {
			return
		}
		wire := bufio.NewReader(strings.NewReader(sent.String()))
		read, err := http.ReadRequest(wire)
		if err != nil {
			return
		}
		_, err = io.Copy(io.Discard, read.Body)
		rest, _ := io.ReadAll(wire)
		if err != nil || len(rest) > 0 || read.URL.Hostname() != r.target.host {
			t.Errorf("sent %q: host %q, body %v, left over %q", sent.String(), read.URL.Hostname(), err, rest)
		}
	})
}

// A response reaches the client with the status that the server gave, and says
// that the connection ends with it.
func FuzzResponse(f *testing.F) {
	f.Add("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nConnection: keep-alive\r\nContent-Length: 2\r\n\r\nok")
	f.Add("HTTP/1.0 404\nA: b\n c\n\n")
	f.Fuzz(func(t *testing.T, raw string) {
		final := func(wire string) *http.Response {
			for from := bufio.NewReader(strings.NewReader(wire)); ; {
				response, err := http.ReadResponse(from, nil) //nolint:bodyclose // It is in memory.
				if err != nil {
					return nil
				}
				if response.StatusCode >= 200 {
					return response
				}
			}
		}
		var sent strings.Builder
		err := relayResponse(&sent, bufio.NewReader(strings.NewReader(raw)))
		want, got := final(raw), final(sent.String()) //nolint:bodyclose // So are these.
		if err == nil && want != nil && (got == nil || got.StatusCode != want.StatusCode || got.ContentLength != want.ContentLength || !got.Close) {
			t.Errorf("sent %q", sent.String())
		}
	})
}
