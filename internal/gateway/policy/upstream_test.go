package policy

import (
	"strings"
	"testing"
)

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
func FuzzParseProxy(f *testing.F) {
	f.Add("http://me", "a.test:3128")
	f.Add("socks5://me", "[::1]")
	f.Add("me", "a.test:port")
	f.Fuzz(func(t *testing.T, before, after string) {
		const password = "hunter2"
		via, err := parseProxy(before + ":" + password + "@" + after)
		if err != nil && strings.Contains(err.Error(), password) && !strings.Contains(strings.ToLower(before+after), password) {
			t.Errorf("the error has the password: %v", err)
		}
		if err == nil && via == nil {
			t.Error("a proxy was taken for none")
		}
	})
}
