package gateway

import (
	"fmt"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/gateway/divert"
	"github.com/cgrun/cgrun/internal/gateway/policy"
	"github.com/cgrun/cgrun/internal/gateway/protocol"
)

// redirect brings the connections of clients that know no proxy to the gateway. One goroutine
// at a time may use it.
type redirect struct {
	server  *server
	sandbox *namespace
	kernel  divert.Namespace
	// listeners has the address of the transparent listener on each loopback.
	listeners map[netip.Addr]netip.AddrPort
	// added has the addresses that lead to a listener. They stay when their rule is withdrawn,
	// and their connections are then denied.
	added map[policy.Target]bool
}

// carryAnyTCP serves the clients that know no proxy, or says why this host cannot.
func (s *server) carryAnyTCP(sandbox *namespace) (err error) {
	r := &redirect{server: s, sandbox: sandbox, listeners: map[netip.Addr]netip.AddrPort{}, added: map[policy.Target]bool{}}
	r.kernel.Own = netip.MustParseAddr(protocol.OwnAddress)
	if r.kernel.Filter, err = sandbox.socket(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_NETFILTER); err != nil {
		return fmt.Errorf("reach nftables: %w", err)
	}
	if r.kernel.Routes, err = sandbox.socket(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE); err != nil {
		return fmt.Errorf("reach the routes: %w", err)
	}
	if err := r.kernel.Begin(); err != nil {
		return err
	}
	if err := r.listenOn(loopback4); err != nil {
		return err
	}
	// This listener is made now, because the init cannot answer while the sandbox is frozen.
	// A host without IPv6 reaches no such address anyway.
	_ = r.listenOn(loopback6)
	if err := r.kernel.Route(standInRange()); err != nil {
		return err
	}
	if err := r.addAddresses(s.currentRules()); err != nil {
		return err
	}
	queries, err := sandbox.listenUDP(netip.AddrPortFrom(loopback4, 53))
	if err != nil {
		return err
	}
	s.answerQueries(queries)
	s.redirect.Store(r)
	return nil
}

func (r *redirect) listenOn(loopback netip.Addr) error {
	l, err := r.sandbox.listen(netip.AddrPortFrom(loopback, 0), true)
	if err != nil {
		return err
	}
	address := netip.AddrPortFrom(loopback, uint16(l.Addr().(*net.TCPAddr).Port))
	if err := r.kernel.DivertRouted(address); err != nil {
		_ = l.Close()
		return err
	}
	r.listeners[loopback] = address
	r.server.serve(l, r.server.serveRedirected)
	return nil
}

// addAddresses makes the addresses that rules name lead to the gateway.
func (r *redirect) addAddresses(rules policy.Rules) (err error) {
	// The gateway's own connections to the published ports must stay in the sandbox.
	var published []uint16
	for _, pair := range r.server.setup.Publish {
		published = append(published, pair.Port)
	}
	for _, rule := range rules {
		addr := rule.Addr
		listener, ok := r.listeners[loopback6]
		if addr.Is4() {
			listener, ok = r.listeners[loopback4]
		}
		switch {
		case !ok || r.added[rule.Target]:
		case addr.IsLoopback():
			err = r.kernel.DivertLoopback(netip.AddrPortFrom(addr, rule.Port), listener, published)
		case addr.IsGlobalUnicast() || addr.Is4() && addr.IsLinkLocalUnicast():
			err = r.kernel.Route(netip.PrefixFrom(addr, addr.BitLen()))
		}
		if err != nil {
			return err
		}
		r.added[rule.Target] = true
	}
	return nil
}

func (s *server) serveRedirected(c *client) {
	asked := c.LocalAddr().(*net.TCPAddr).AddrPort()
	target := policy.AddressTarget(asked.Addr(), asked.Port())
	if name, ok := s.standIns.name(target.Addr); ok {
		target = policy.Target{Host: name, Port: target.Port}
	}
	s.tunnel(c, target, s.dial)
}
