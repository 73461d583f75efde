package gateway

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"github.com/cgrun/cgrun/internal/gateway/policy"
)

// dialUpstream connects to the host's own proxy. With tunnel, it asks for a stream to t.
func (s *server) dialUpstream(ctx context.Context, proxy *url.URL, t policy.Target, tunnel bool) (*remote, error) {
	conn, err := (&net.Dialer{Resolver: s.resolver}).DialContext(ctx, "tcp", proxy.Host)
	if err != nil {
		return nil, err
	}
	r := &remote{Conn: conn, socket: conn.(*net.TCPConn), target: t, ruled: true}
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	if proxy.Scheme == "https" {
		secure := tls.Client(conn, &tls.Config{ServerName: proxy.Hostname()})
		r.Conn, err = secure, secure.HandshakeContext(ctx)
	}
	if err == nil && tunnel {
		err = askForTunnel(r.Conn, proxy, t)
	}
	if !keep() {
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return r, nil
}

func askForTunnel(conn net.Conn, proxy *url.URL, t policy.Target) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: t.String()}, Host: t.String(), Header: http.Header{"User-Agent": nil}}
	authorize(request.Header, proxy)
	if err := request.Write(conn); err != nil {
		return err
	}
	// The answer is read byte by byte, since a server that speaks first, as sshd does, may
	// have its greeting right behind it.
	answer, err := http.ReadResponse(bufio.NewReader(io.LimitReader(byteByByte{conn}, maxHeaderBytes)), request) //nolint:bodyclose // The body is the tunnel.
	if err == nil && answer.StatusCode/100 != 2 {
		err = fmt.Errorf("it answered %d", answer.StatusCode)
	}
	return err
}

type byteByByte struct{ io.Reader }

func (b byteByByte) Read(p []byte) (int, error) { return b.Reader.Read(p[:min(len(p), 1)]) }

func authorize(header http.Header, proxy *url.URL) {
	if proxy.User != nil {
		password, _ := proxy.User.Password()
		header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(proxy.User.Username()+":"+password)))
	}
}
