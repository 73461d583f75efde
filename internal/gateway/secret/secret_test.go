package secret

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"
)

func TestOnlyCredentialHeadersGetTheRealValue(t *testing.T) {
	basic := func(text string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(text)) }
	standIn, other := StandIn("TOKEN"), StandIn("OTHER")
	onBothVersions(t, func(t *testing.T, http2 bool) {
		r := newRig(t, rigOptions{})
		transport := r.transport(http2)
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
			send(t, transport, request("GET", "https://api.test/", nil, c.name+": "+c.sent))
			if got := r.lastRequest(); got.Header.Get(c.name) != c.want || (got.ProtoMajor == 2) != http2 {
				t.Errorf("%s: %s arrives over %s as %q, want %q", c.name, c.sent, got.Proto, got.Header.Get(c.name), c.want)
			}
		}
		path := "/" + standIn + "/a%2Fb?key=" + standIn + ";x=%zz"
		send(t, transport, request("GET", "https://api.test"+path, nil))
		if got := r.lastRequest().RequestURI; got != path {
			t.Errorf("the path arrives as %s, want %s", got, path)
		}
	})
}

func TestRequestsThatCouldGiveTheValueAwayAreRefused(t *testing.T) {
	r := newRig(t, rigOptions{})
	for head, want := range map[string]int{
		"GET / HTTP/1.1\r\nHost: other.test":                                 421,
		"GET / HTTP/1.1\r\nHost: api.test.other.test":                        421,
		"GET / HTTP/1.1\r\nHost: api.test:444":                               421,
		"GET / HTTP/1.0":                                                     421,
		"GET https://other.test/ HTTP/1.1\r\nHost: api.test":                 421,
		"GET x:https://other.test/ HTTP/1.1\r\nHost: api.test":               421,
		"GET / HTTP/1.1\r\nHost: api.test\r\nHost: other.test":               400,
		"TRACE / HTTP/1.1\r\nHost: api.test":                                 403,
		"trace / HTTP/1.1\r\nHost: api.test":                                 403,
		"TRACK / HTTP/1.1\r\nHost: api.test":                                 403,
		"GET / HTTP/1.1\r\nHost: api.test\r\nX-HTTP-Method-Override: TRACE":  403,
		"CONNECT api.test:443 HTTP/1.1\r\nHost: api.test":                    403,
		"GET / HTTP/1.1\r\nHost: api.test\r\nX: " + strings.Repeat("x", 8e4): 431,
	} {
		if got := sendRaw(t, tls.Client(r.connect(), r.tlsConfig()), head+"\r\n"+bearer()+"\r\n\r\n"); got != want {
			t.Errorf("%.80q gives %d, want %d", head, got, want)
		}
	}
	fronted := request("GET", "https://api.test/", nil, bearer())
	fronted.Host = "other.test"
	if status, body := send(t, r.transport(true), fronted); status != 421 || !strings.Contains(body, "another host than api.test") {
		t.Errorf("over HTTP/2: %d %s", status, body)
	}
	if got := r.arrived(); len(got) > 0 {
		t.Errorf("the server got %v", got[0])
	}
}

func TestHostMayBeSpelledInAnyUsualWay(t *testing.T) {
	for target, spellings := range map[Host][]string{
		{"api.test", 443}:  {"API.Test", "api.test:443", "api.test."},
		{"192.0.2.1", 443}: {"192.0.2.1"},
		{"::1", 8443}:      {"[::1]:8443", "[0::1]:8443"},
	} {
		r := newRig(t, rigOptions{target: target})
		for _, host := range spellings {
			head := fmt.Sprintf("GET / HTTP/1.1\r\nHost: %s\r\nX-Forwarded-Host: other.test\r\n%s\r\n\r\n", host, bearer())
			status := sendRaw(t, tls.Client(r.connect(), r.tlsConfig()), head)
			if got := r.lastRequest().Header; status != 200 || got.Get("Authorization") != "Bearer "+realValue || got.Get("X-Forwarded-Host") != "" {
				t.Errorf("%s gives %d, and arrives with %v", host, status, got)
			}
		}
	}
}

func TestAServerWithABadCertificateGetsNoRequest(t *testing.T) {
	onBothVersions(t, func(t *testing.T, http2 bool) {
		for want, options := range map[string]rigOptions{
			"unknown authority":                  {untrustedAuthority: true},
			"valid for other.test, not api.test": {certifiedAs: "other.test"},
			"does not look like a TLS handshake": {plain: true},
		} {
			r := newRig(t, options)
			transport := r.transport(http2)
			// The name in the client's handshake must not decide which name is verified.
			transport.TLSClientConfig = &tls.Config{ServerName: "other.test", InsecureSkipVerify: true} //nolint:gosec // As "curl -k" does.
			// The second request makes the Interceptor dial again.
			for range 2 {
				status, body := send(t, transport, request("GET", "https://api.test/", nil, bearer()))
				if status != 502 || !strings.Contains(body, want) || len(r.arrived()) > 0 {
					t.Errorf("got %d %q and %d requests, want %q", status, body, len(r.arrived()), want)
				}
			}
		}
	})
}

func TestARedirectIsPassedBack(t *testing.T) {
	r := newRig(t, rigOptions{handler: http.RedirectHandler("https://other.test/", http.StatusFound).ServeHTTP})
	if status, _ := send(t, r.transport(false), request("GET", "https://api.test/", nil, bearer())); status != 302 || len(r.arrived()) != 1 {
		t.Errorf("got %d after %d requests", status, len(r.arrived()))
	}
}

func TestOnlyALoopbackAddressGetsTheValueInTheClear(t *testing.T) {
	for name, allowed := range map[string]bool{"127.0.0.1": true, "192.0.2.1": false, "api.test": false, "localhost": false} {
		r := newRig(t, rigOptions{plain: true, target: Host{name, 80}})
		url, transport := "http://"+name+"/", r.transport(false)
		status, body := send(t, transport, request("GET", url, nil, bearer()))
		if allowed && (status != 200 || r.lastRequest().Header.Get("Authorization") != "Bearer "+realValue) ||
			!allowed && (status != 403 || !strings.Contains(body, "in the clear") || len(r.arrived()) > 0) {
			t.Errorf("%s: got %d %q", name, status, body)
		}
		if status, _ := send(t, transport, request("GET", url, nil)); status != 200 {
			t.Errorf("%s: a request with no stand-in gives %d", name, status)
		}
		proxied := request("GET", url, nil, bearer())
		err := r.Plain(proxied, r.target)
		if got := proxied.Header.Get("Authorization"); (err == nil) != allowed || strings.Contains(got, realValue) != allowed {
			t.Errorf("%s: Plain gives %q, %v", name, got, err)
		}
	}
}

func TestCheckHeader(t *testing.T) {
	for name, ok := range map[string]bool{
		"X-Vault-Token": true, "dd-api-key": true, "Cookie": true,
		"": false, "X Key": false, "X-Key:": false, "host": false, "User-Agent": false, "content-type": false, "Sec-WebSocket-Protocol": false,
	} {
		if err := checkHeader(name); (err == nil) != ok {
			t.Errorf("%q: %v", name, err)
		}
	}
}
