package gateway

import (
	"bufio"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/textproto"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"
)

// Upstream is the proxy that this host must itself go through. The zero value
// is none. Loopback is always reached directly.
type Upstream struct {
	// HTTP serves plain requests and HTTPS serves tunnels. Each is
	// http://[user:password@]host[:port], or empty for a direct connection.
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
		if _, err := parseHop(value); err != nil {
			return Upstream{}, fmt.Errorf("cannot use %s: %w", name, err)
		}
	}
	return u, nil
}

// hop is one upstream proxy.
type hop struct {
	address string
	user    *url.Userinfo
}

// parseHop keeps the value out of its errors, since it may hold a password.
func parseHop(value string) (*hop, error) {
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
	if u.Scheme != "http" {
		return nil, fmt.Errorf("an upstream proxy must be http://, not %s://", u.Scheme)
	}
	return &hop{address: net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "80")), user: u.User}, nil
}

// route returns the proxy for r, or nil for a direct connection.
func (u Upstream) route(r *request) (*hop, error) {
	value := u.HTTP
	if r.tunnel() {
		value = u.HTTPS
	}
	via, err := parseHop(value)
	if via == nil {
		return nil, err
	}
	config := httpproxy.Config{HTTPProxy: via.address, NoProxy: u.NoProxy}
	if chosen, err := config.ProxyFunc()(&url.URL{Scheme: "http", Host: r.target.String()}); chosen == nil {
		return nil, err
	}
	return via, nil
}

func (h *hop) authorize(header textproto.MIMEHeader) {
	if h.user != nil {
		password, _ := h.user.Password()
		header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(h.user.Username()+":"+password)))
	}
}

// connect asks the proxy at the other end of conn for a tunnel to t.
func (h *hop) connect(conn net.Conn, from *bufio.Reader, t target) error {
	_ = conn.SetDeadline(time.Now().Add(dialWait))
	ask := head{line: "CONNECT " + t.String() + " HTTP/1.1", header: textproto.MIMEHeader{"Host": {t.String()}}}
	h.authorize(ask.header)
	if err := ask.write(conn); err != nil {
		return err
	}
	answer, err := readHead(from)
	if err != nil {
		return err
	}
	code, err := answer.status()
	if err != nil {
		return err
	}
	if code/100 != 2 {
		return fmt.Errorf("the upstream proxy answered %d", code)
	}
	return conn.SetDeadline(time.Time{})
}
