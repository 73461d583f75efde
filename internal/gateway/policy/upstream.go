package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpproxy"
)

// Upstream is the proxy that this host must itself go through. The zero value
// is none. Loopback is always reached directly.
type Upstream struct {
	// HTTP serves plain requests and HTTPS serves tunnels. Each is
	// http[s]://[user:password@]host[:port], or empty for a direct connection.
	HTTP, HTTPS string
	// NoProxy lists the hosts to reach directly, as no_proxy does.
	NoProxy string
}

// UpstreamFromEnvironment reads http_proxy, https_proxy and no_proxy, in
// either case. It fails if they name a proxy that cannot be used.
func UpstreamFromEnvironment() (Upstream, error) {
	env := httpproxy.FromEnvironment()
	u := Upstream{HTTP: env.HTTPProxy, HTTPS: env.HTTPSProxy, NoProxy: env.NoProxy}
	for name, value := range map[string]string{"http_proxy": u.HTTP, "https_proxy": u.HTTPS} {
		if _, err := parseProxy(value); err != nil {
			return Upstream{}, fmt.Errorf("cannot use %s: %w", name, err)
		}
	}
	return u, nil
}

// parseProxy returns a URL that has a port, or nil for an empty value. It keeps the value
// out of its errors, since it may hold a password.
func parseProxy(value string) (*url.URL, error) {
	if value == "" {
		return nil, nil
	}
	if !strings.Contains(value, "://") {
		value = "http://" + value
	}
	u, err := url.Parse(value)
	if err != nil || u.Hostname() == "" {
		return nil, errors.New("it is not a URL")
	}
	port, known := map[string]string{"http": "80", "https": "443"}[u.Scheme]
	if !known {
		return nil, fmt.Errorf("an upstream proxy must be http:// or https://, not %s://", u.Scheme)
	}
	u.Host = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
	return u, nil
}

// ForTunnel returns the proxy for a TCP connection to t, or nil for a direct one.
func (u Upstream) ForTunnel(t Target) *url.URL { return u.route(u.HTTPS, t) }

// ForRequest returns the proxy for a plain HTTP request to t, or nil for a direct one.
func (u Upstream) ForRequest(t Target) *url.URL { return u.route(u.HTTP, t) }

func (u Upstream) route(value string, t Target) *url.URL {
	proxy, _ := parseProxy(value) // UpstreamFromEnvironment has checked it.
	if proxy == nil {
		return nil
	}
	config := httpproxy.Config{HTTPProxy: proxy.Host, NoProxy: u.NoProxy}
	if chosen, _ := config.ProxyFunc()(&url.URL{Scheme: "http", Host: t.String()}); chosen == nil {
		return nil
	}
	return proxy
}
