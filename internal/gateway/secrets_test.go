package gateway

import (
	"bufio"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/gateway/policy"
	"github.com/cgrun/cgrun/internal/gateway/protocol"
	"github.com/cgrun/cgrun/internal/gateway/secret"
)

func TestOnlyCredentialHeadersGetTheRealValue(t *testing.T) {
	basic := func(text string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(text)) }
	standIn, other := secret.StandIn("TOKEN"), secret.StandIn("OTHER")
	onBothVersions(t, func(t *testing.T, http2 bool) {
		r := newAPI(t, apiOptions{})
		transport := r.client(http2)
		for _, c := range []struct{ name, sent, want string }{
			{"Authorization", "Bearer " + standIn, "Bearer " + realValue},
			{"Authorization", "Token token=" + standIn, "Token token=" + realValue},
			{"Authorization", basic("me:" + standIn), basic("me:" + realValue)},
			{"Authorization", strings.Replace(basic(standIn+":"), "Basic", "bASIC", 1), basic(realValue + ":")},
			{"Authorization", basic(standIn), basic(realValue)},
			{"Authorization", "Basic " + standIn, "Basic " + realValue},
			{"Authorization", "basic  " + basic("me:own")[6:], "basic  " + basic("me:own")[6:]},
			{"X-Api-Key", standIn, realValue},
			{"X-Goog-Api-Key", standIn, realValue},
			{"X-Company-Key", standIn, realValue},
			{"X-Api-Key", strings.Repeat(standIn, 3), realValue + realValue + standIn},
			// This secret is for another host, and for another port of this one.
			{"Authorization", "Bearer " + other, "Bearer " + other},
			{"Authorization", basic("me:" + other), basic("me:" + other)},
			{"User-Agent", standIn, standIn},
			{"Origin", standIn, standIn},
			{"Cookie", "a=" + standIn, "a=" + standIn},
			{"X-Request-Id", basic(standIn), basic(standIn)},
		} {
			send(t, transport, newRequest("GET", "https://loopback.test/", nil, c.name+": "+c.sent))
			if got := r.lastRequest(); got.Header.Get(c.name) != c.want || (got.ProtoMajor == 2) != http2 {
				t.Errorf("%s: %s arrives over %s as %q, want %q", c.name, c.sent, got.Proto, got.Header.Get(c.name), c.want)
			}
		}
		path := "/" + standIn + "/a%2Fb?key=" + standIn + ";x=%zz"
		send(t, transport, newRequest("GET", "https://loopback.test"+path, nil))
		if got := r.lastRequest().RequestURI; got != path {
			t.Errorf("the path arrives as %s, want %s", got, path)
		}
	})
}

func TestRequestsThatCouldGiveTheValueAwayAreRefused(t *testing.T) {
	r := newAPI(t, apiOptions{})
	for head, want := range map[string]int{
		"GET / HTTP/1.1\r\nHost: other.test":               421,
		"GET / HTTP/1.1\r\nHost: loopback.test.other.test": 421,
		"GET / HTTP/1.1\r\nHost: loopback.test:444":        421,
		"GET / HTTP/1.0": 421,
		"GET https://other.test/ HTTP/1.1\r\nHost: loopback.test":                 421,
		"GET x:https://other.test/ HTTP/1.1\r\nHost: loopback.test":               421,
		"GET / HTTP/1.1\r\nHost: loopback.test\r\nHost: other.test":               400,
		"TRACE / HTTP/1.1\r\nHost: loopback.test":                                 403,
		"trace / HTTP/1.1\r\nHost: loopback.test":                                 403,
		"TRACK / HTTP/1.1\r\nHost: loopback.test":                                 403,
		"GET / HTTP/1.1\r\nHost: loopback.test\r\nX-HTTP-Method-Override: TRACE":  403,
		"CONNECT " + r.target.String() + " HTTP/1.1\r\nHost: loopback.test":       403,
		"GET / HTTP/1.1\r\nHost: loopback.test\r\nX: " + strings.Repeat("x", 8e4): 431,
	} {
		if got := sendRaw(t, tls.Client(r.connect(), r.tlsConfig()), head+"\r\n"+bearer()+"\r\n\r\n"); got != want {
			t.Errorf("%.80q gives %d, want %d", head, got, want)
		}
	}
	fronted := newRequest("GET", "https://loopback.test/", nil, bearer())
	fronted.Host = "other.test"
	if status, body := send(t, r.client(true), fronted); status != 421 || !strings.Contains(body, "another host than loopback.test") {
		t.Errorf("over HTTP/2: %d %s", status, body)
	}
	if got := r.arrived(); len(got) > 0 {
		t.Errorf("the server got %v", got[0])
	}
}

func TestAServerWithABadCertificateGetsNoRequest(t *testing.T) {
	onBothVersions(t, func(t *testing.T, http2 bool) {
		for want, options := range map[string]apiOptions{
			"unknown authority":                       {untrustedAuthority: true},
			"valid for other.test, not loopback.test": {certifiedAs: "other.test"},
			"does not look like a TLS handshake":      {plain: true},
		} {
			r := newAPI(t, options)
			transport := r.client(http2)
			// The name in the client's handshake must not decide which name is verified.
			transport.TLSClientConfig = &tls.Config{ServerName: "other.test", InsecureSkipVerify: true} //nolint:gosec // As "curl -k" does.
			for range 2 {
				status, body := send(t, transport, newRequest("GET", "https://loopback.test/", nil, bearer()))
				if status != 502 || !strings.Contains(body, want) || len(r.arrived()) > 0 {
					t.Errorf("got %d %q and %d requests, want %q", status, body, len(r.arrived()), want)
				}
			}
			if status := r.askProxy("GET", "https"); status != 502 || len(r.arrived()) > 0 {
				t.Errorf("without a tunnel: got %d and %d requests", status, len(r.arrived()))
			}
		}
	})
}

func TestARedirectIsPassedBack(t *testing.T) {
	r := newAPI(t, apiOptions{handler: http.RedirectHandler("https://other.test/", http.StatusFound).ServeHTTP})
	if status, _ := send(t, r.client(false), newRequest("GET", "https://loopback.test/", nil, bearer())); status != 302 || len(r.arrived()) != 1 {
		t.Errorf("got %d after %d requests", status, len(r.arrived()))
	}
}

func TestHostMayBeSpelledInAnyUsualWay(t *testing.T) {
	for name, spellings := range map[string][]string{"loopback.test": {"LoopBack.Test", "loopback.test:PORT", "loopback.test."}, "127.0.0.1": {"127.0.0.1:PORT"}} {
		r := newAPI(t, apiOptions{host: name})
		for _, host := range spellings {
			host = strings.Replace(host, "PORT", fmt.Sprint(r.target.Port), 1)
			head := fmt.Sprintf("GET / HTTP/1.1\r\nHost: %s\r\nX-Forwarded-Host: other.test\r\n%s\r\n\r\n", host, bearer())
			status := sendRaw(t, tls.Client(r.connect(), r.tlsConfig()), head)
			if got := r.lastRequest().Header; status != 200 || got.Get("Authorization") != "Bearer "+realValue || got.Get("X-Forwarded-Host") != "" {
				t.Errorf("%s gives %d, and arrives with %v", host, status, got)
			}
		}
	}
}

func TestARequestForAWholeURLFollowsTheSameRules(t *testing.T) {
	r := newAPI(t, apiOptions{})
	if status := r.askProxy("TRACE", "https"); status != 403 || len(r.arrived()) > 0 {
		t.Errorf("TRACE gives %d", status)
	}
	status := r.askProxy("GET", "https")
	if got := r.lastRequest(); status != 200 || got.Host != r.target.String() || got.Header.Get("Authorization") != "Bearer "+realValue {
		t.Errorf("got %d for %v", status, got)
	}
}

func TestOnlyALoopbackAddressGetsTheValueInTheClear(t *testing.T) {
	for name, want := range map[string]int{"127.0.0.1": 200, "loopback.test": 403} {
		r := newAPI(t, apiOptions{plain: true, host: name})
		url, transport := "http://"+name+"/", r.client(false)
		tunnelled, _ := send(t, transport, newRequest("GET", url, nil, bearer()))
		if proxied := r.askProxy("GET", "http"); tunnelled != want || proxied != want {
			t.Errorf("%s: got %d in a tunnel and %d without one", name, tunnelled, proxied)
		}
		for _, got := range r.arrived() {
			if want != 200 || got.Header.Get("Authorization") != "Bearer "+realValue {
				t.Errorf("%s: the server got %v", name, got.Header)
			}
		}
		if status, _ := send(t, transport, newRequest("GET", url, nil)); status != 200 {
			t.Errorf("%s: a request with no stand-in gives %d", name, status)
		}
	}
}

func TestAForwardedPortGetsOnlyTheStandIn(t *testing.T) {
	elsewhere := tcpServer(t, func(conn net.Conn) {
		if r, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			_, _ = io.WriteString(conn, "HTTP/1.0 200 OK\r\n\r\nAuthorization: "+r.Header.Get("Authorization"))
		}
	})
	_, _, proxy := start(t, protocol.Setup{
		Rules:   []string{"127.0.0.1"},
		Forward: []policy.Forward{{Port: 9000, To: sure(policy.ParseTarget(elsewhere))}},
		Secrets: secret.Config{Secrets: []secret.Secret{{Name: "TOKEN", Value: realValue, Hosts: []policy.Target{sure(policy.ParseTarget("127.0.0.1"))}}}},
	})
	if got := talk(t, proxy, "GET http://127.0.0.1:9000/ HTTP/1.0\r\n"+bearer()+"\r\n\r\n"); !strings.HasSuffix(got, bearer()) {
		t.Errorf("got %q", got)
	}
}
