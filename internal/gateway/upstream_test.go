package gateway

import (
	"bufio"
	"io"
	"net"
	"strings"
	"testing"
)

// recordingProxy answers 200 and then repeats everything that it was sent.
func recordingProxy(conn net.Conn) {
	var seen strings.Builder
	from := bufio.NewReader(io.TeeReader(conn, &seen))
	_, _ = readBlock(from)
	_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
	_, _ = io.Copy(io.Discard, from)
	_, _ = io.WriteString(conn, seen.String())
}

func TestAnUpstreamProxyGetsOnlyCheckedRequests(t *testing.T) {
	upstream := "http://me:p%40ss@" + tcpServer(t, recordingProxy)
	_, port, _ := net.SplitHostPort(tcpServer(t, countAfterEOF))
	proxy := startProxy(t, &Proxy{
		Rules:    rules(t, "far.test", "near.test", "loopback.test"),
		Upstream: Upstream{HTTP: upstream, HTTPS: upstream, NoProxy: "near.test"},
		resolver: new(nameServer).start(t),
	})
	const auth = "Proxy-Authorization: Basic bWU6cEBzcw==\r\n"
	for request, want := range map[string]string{
		"CONNECT far.test:443 HTTP/1.1\r\n\r\nhello": "CONNECT far.test:443 HTTP/1.1\r\nHost: far.test:443\r\n" + auth + "\r\nhello",

		"PUT http://far.test/ HTTP/1.1\r\nContent-Length: 2\r\n\r\nokGET http://secret.test/ HTTP/1.1\r\n\r\n": "Host: far.test\r\n" + auth + "\r\nok",

		"CONNECT secret.test:443 HTTP/1.1\r\n\r\n":            "add Spec.Sandbox.AllowHosts=secret.test\n",
		"CONNECT loopback.test:" + port + " HTTP/1.1\r\n\r\n": "add Spec.Sandbox.AllowHosts=127.0.0.1:" + port + "\n",
		"CONNECT near.test:443 HTTP/1.1\r\n\r\n":              "no such host\n",
	} {
		if got := exchange(t, proxy, request); !strings.HasSuffix(got, want) {
			t.Errorf("%q: got %q, want it to end %q", request, got, want)
		}
	}
}

func TestAnUpstreamRefusalIsNotADenial(t *testing.T) {
	upstream := tcpServer(t, func(conn net.Conn) {
		_, _ = readBlock(bufio.NewReader(conn))
		_, _ = io.WriteString(conn, "HTTP/1.1 407 Who\r\n\r\n")
	})
	p := &Proxy{Rules: rules(t, "far.test"), Upstream: Upstream{HTTPS: upstream}, resolver: new(nameServer).start(t)}
	got := exchange(t, startProxy(t, p), "CONNECT far.test:443 HTTP/1.1\r\n\r\n")
	if _, total := p.Denied(); !strings.HasPrefix(got, "HTTP/1.1 502") || !strings.Contains(got, "answered 407") || total != 0 {
		t.Errorf("got %q and %d denials", got, total)
	}
}

func TestUpstreamFromEnvironment(t *testing.T) {
	set := func(name, value string) {
		t.Setenv(name, value)
		t.Setenv(strings.ToUpper(name), "")
	}
	set("http_proxy", "a.test:3128")
	set("https_proxy", "")
	set("no_proxy", ".corp.test")
	if got, err := UpstreamFromEnvironment(); err != nil || got != (Upstream{HTTP: "a.test:3128", NoProxy: ".corp.test"}) {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, bad := range []string{"socks5://me:secret@a.test", "http://me:secret@"} {
		set("https_proxy", bad)
		if _, err := UpstreamFromEnvironment(); err == nil || !strings.Contains(err.Error(), "https_proxy") || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %v", bad, err)
		}
	}
}

// The value may hold a password, which no error may repeat.
func FuzzParseHop(f *testing.F) {
	f.Add("http://me", "a.test:3128")
	f.Add("socks5://me", "[::1]")
	f.Add("me", "a.test:port")
	f.Fuzz(func(t *testing.T, before, after string) {
		const password = "hunter2"
		via, err := parseHop(before + ":" + password + "@" + after)
		if err != nil && strings.Contains(err.Error(), password) && !strings.Contains(strings.ToLower(before+after), password) {
			t.Errorf("the error has the password: %v", err)
		}
		if err == nil && via == nil {
			t.Error("a proxy was taken for none")
		}
	})
}
