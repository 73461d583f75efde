package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/cgrun/cgrun/internal/channel"
	"github.com/cgrun/cgrun/internal/gateway/policy"
)

const (
	dialWait = 30 * time.Second
	// nextAddressWait is how long one address may stay silent before the next
	// is tried beside it, as when a host has IPv6 addresses and no route.
	nextAddressWait = 300 * time.Millisecond
	// advisoryLookupWait bounds the lookup of a name that an upstream proxy
	// will resolve. Behind one, outside names often do not resolve at all.
	advisoryLookupWait = 2 * time.Second
	maxAddresses       = 16
)

// A remote is a connection to a host outside, whose bytes are counted.
type remote struct {
	// Conn is socket, or TLS on it if the upstream proxy takes that.
	net.Conn
	socket *net.TCPConn
	target policy.Target
	counts *hostCounts
	// ruled is false for a forwarded port, to which the rules do not apply.
	ruled bool
	// addresses has the server's. If the socket leads to an upstream proxy, it has those that
	// the name had here, which may be none.
	addresses []netip.Addr
	// withdrawn is closed by cut.
	withdrawn chan struct{}
	forget    func()
	// writing is held during a Write.
	writing sync.Mutex
}

func (r *remote) Read(p []byte) (int, error) {
	n, err := r.Conn.Read(p)
	r.counts.received.Add(int64(n))
	return n, err
}

func (r *remote) Write(p []byte) (int, error) {
	r.writing.Lock()
	defer r.writing.Unlock()
	n, err := r.Conn.Write(p)
	r.counts.sent.Add(int64(n))
	return n, err
}

// awaitWrite returns when no Write is under way.
func (r *remote) awaitWrite() {
	r.writing.Lock()
	defer r.writing.Unlock()
}

func (r *remote) CloseWrite() error {
	closeWrite(r.Conn)
	return nil
}

func (r *remote) Close() error {
	r.forget()
	return r.Conn.Close()
}

// cut resets the connection. The caller holds the server's lock.
func (r *remote) cut() {
	if !channel.IsClosed(r.withdrawn) {
		close(r.withdrawn)
		reset(r.socket)
	}
}

func (r *remote) allowedBy(rules policy.Rules) bool {
	reaches := func(address netip.Addr) bool { return rules.Reaches(address, r.target.Port) }
	return !r.ruled || rules.Allows(r.target) && (len(r.addresses) == 0 || slices.ContainsFunc(r.addresses, reaches))
}

// track counts a new connection, and keeps it where a change of the rules finds it.
func (s *server) track(r *remote) *remote {
	r.counts, r.withdrawn = s.traffic.connected(r.target.Host), make(chan struct{})
	r.forget = func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.remotes, r)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.remotes[r] = struct{}{}
	// The rules may have changed during the dial.
	if !r.allowedBy(s.rules) {
		r.cut()
	}
	return r
}

// dial returns a stream to t if the rules allow one, and counts a denial if they do not.
func (s *server) dial(ctx context.Context, t policy.Target) (*remote, error) {
	return s.dialVia(ctx, t, s.setup.Upstream.ForTunnel(t), true)
}

// dialVia connects to t, or to the upstream proxy if that is not nil. With tunnel, it then
// asks the proxy for a stream to t.
func (s *server) dialVia(ctx context.Context, t policy.Target, proxy *url.URL, tunnel bool) (*remote, error) {
	if to, forwarded := s.forwardOf(t); forwarded {
		return s.dialForwarded(ctx, to)
	}
	ctx, cancel := context.WithTimeout(ctx, dialWait)
	defer cancel()
	if proxy == nil {
		addrs, err := s.resolve(ctx, t)
		if err != nil {
			return nil, err
		}
		conn, err := dialFirst(ctx, addrs[:min(len(addrs), maxAddresses)], t.Port)
		if err != nil {
			return nil, err
		}
		address := conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr()
		return s.track(&remote{Conn: conn, socket: conn.(*net.TCPConn), target: t, ruled: true, addresses: []netip.Addr{address}}), nil
	}
	lookupCtx, cancelLookup := context.WithTimeout(ctx, advisoryLookupWait)
	defer cancelLookup()
	addrs, err := s.resolve(lookupCtx, t)
	if errors.As(err, new(*policy.DeniedError)) {
		return nil, err
	}
	r, err := s.dialUpstream(ctx, proxy, t, tunnel)
	if err != nil {
		return nil, fmt.Errorf("the upstream proxy: %w", err)
	}
	r.addresses = addrs
	return s.track(r), nil
}

// forwardOf says where t leads if it is a forwarded port, which a client of the proxy may name too.
func (s *server) forwardOf(t policy.Target) (to policy.Target, forwarded bool) {
	for _, f := range s.setup.Forward {
		if f.Port == t.Port && (t.Host == "localhost" || t.Addr == loopback4 || t.Addr == loopback6) {
			return f.To, true
		}
	}
	return to, false
}

// resolve returns the addresses of t that the rules allow.
func (s *server) resolve(ctx context.Context, t policy.Target) ([]netip.Addr, error) {
	rules := s.currentRules()
	if err := rules.Check(t); err != nil {
		return nil, s.denials.count(t.Host, err)
	}
	if t.Addr.IsValid() {
		return []netip.Addr{t.Addr}, nil
	}
	addrs, err := s.resolver.LookupNetIP(ctx, "ip", t.Host)
	if err == nil {
		addrs, err = rules.CheckAddresses(t, addrs)
	}
	return addrs, s.denials.count(t.Host, err)
}

// dialForwarded connects to the destination of a forwarded port.
func (s *server) dialForwarded(ctx context.Context, t policy.Target) (*remote, error) {
	conn, err := (&net.Dialer{Resolver: s.resolver, Timeout: dialWait}).DialContext(ctx, "tcp", t.String())
	if err != nil {
		return nil, err
	}
	return s.track(&remote{Conn: conn, socket: conn.(*net.TCPConn), target: t}), nil
}

// dialFirst returns the first connection that any of addrs accepts.
func dialFirst(ctx context.Context, addrs []netip.Addr, port uint16) (net.Conn, error) {
	if len(addrs) == 1 {
		return new(net.Dialer).DialContext(ctx, "tcp", policy.AddressTarget(addrs[0], port).String())
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	won, failed := make(chan net.Conn), make(chan error, len(addrs))
	attempt := func(addr netip.Addr) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", policy.AddressTarget(addr, port).String())
		if err != nil {
			failed <- err
			return
		}
		select {
		case won <- conn:
		case <-ctx.Done():
			_ = conn.Close()
			failed <- ctx.Err()
		}
	}
	err := errors.New("the name has no address")
	for pending := 0; pending > 0 || len(addrs) > 0; {
		var next <-chan time.Time
		if len(addrs) > 0 {
			go attempt(addrs[0])
			addrs, pending, next = addrs[1:], pending+1, time.After(nextAddressWait)
		}
		select {
		case conn := <-won:
			return conn, nil
		case err = <-failed:
			pending--
		case <-next:
		}
	}
	return nil, err
}
