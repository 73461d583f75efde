package gateway

import (
	"context"
	"fmt"
	"net"
	"strings"
)

// Publish pairs a port on the host's loopback with one in the sandbox.
type Publish struct {
	HostPort, Port uint16
}

// ParsePublish reads "8080", the same port on both sides, or "8080:3000", the
// host's and then the sandbox's.
func ParsePublish(s string) (p Publish, err error) {
	host, inside, differ := strings.Cut(s, ":")
	if !differ {
		inside = host
	}
	if p.HostPort, err = parsePort(host); err == nil {
		p.Port, err = parsePort(inside)
	}
	if err != nil {
		return Publish{}, fmt.Errorf("invalid port pair %q: %w; write PORT or HOST_PORT:PORT", s, err)
	}
	return p, nil
}

// String returns p in the form that ParsePublish reads.
func (p Publish) String() string { return fmt.Sprintf("%d:%d", p.HostPort, p.Port) }

// Forward joins each connection of l to one from dial until ctx ends, and then
// closes l and all of them. A connection is closed at once if dial fails, or if
// 256 are open.
func Forward(ctx context.Context, l net.Listener, dial func() (net.Conn, error)) {
	serve(ctx, l, "", func(ctx context.Context, client net.Conn) {
		server, err := dial()
		if err != nil {
			return
		}
		defer closeWith(ctx, server)()
		join(client, client, server, server)
	})
}
