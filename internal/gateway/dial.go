package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/cgrun/cgrun/internal/fault"
)

const (
	// nextAddressWait is how long one address may stay silent before the next
	// is tried beside it, as when a host has IPv6 addresses and no route.
	nextAddressWait = 300 * time.Millisecond
	// advisoryLookupWait bounds the lookup of a name that an upstream proxy
	// will resolve. Behind one, outside names often do not resolve at all.
	advisoryLookupWait = 2 * time.Second
	maxAddresses       = 16
)

// denial is the refusal of a request by the rules.
type denial struct {
	cause string
	add   target // What a rule would have to name.
}

func (d *denial) Error() string {
	return fmt.Sprintf("%s; %s", d.cause, d.remedy())
}

func (d *denial) remedy() string { return "add " + fault.AllowHosts.Is(d.add.String()) }

// checkHost applies the rules to the host that the client asked for.
func checkHost(rules []Rule, t target) error {
	if allowed(rules, t) {
		return nil
	}
	if !t.addr.IsValid() && !slices.ContainsFunc(rules, func(r Rule) bool { return r.allowsHost(t) }) {
		t.port = 0
	}
	return &denial{cause: t.String() + " is not allowed", add: t}
}

// checkAddresses returns those of t's addresses that may be dialled.
func checkAddresses(rules []Rule, t target, addrs []netip.Addr) ([]netip.Addr, error) {
	usable := slices.DeleteFunc(slices.Clone(addrs), func(a netip.Addr) bool { return !reachable(rules, a, t.port) })
	if len(usable) == 0 && len(addrs) > 0 {
		add := addressTarget(addrs[0], t.port)
		return nil, &denial{cause: fmt.Sprintf("%s leads to %s, which is not a public address", t.host, add.host), add: add}
	}
	return usable[:min(len(usable), maxAddresses)], nil
}

// dial connects to t, or to the upstream proxy that will, if the rules let it.
func (p *Proxy) dial(ctx context.Context, t target, via *hop) (net.Conn, error) {
	if err := checkHost(p.Rules, t); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialWait)
	defer cancel()
	if via == nil {
		addrs, err := p.resolve(ctx, t)
		if err != nil {
			return nil, err
		}
		return dialFirst(ctx, addrs, t.port)
	}
	lookupCtx, cancelLookup := context.WithTimeout(ctx, advisoryLookupWait)
	defer cancelLookup()
	var denied *denial
	if _, err := p.resolve(lookupCtx, t); errors.As(err, &denied) {
		return nil, err
	}
	conn, err := (&net.Dialer{Resolver: p.resolver}).DialContext(ctx, "tcp", via.address)
	if err != nil {
		return nil, fmt.Errorf("the upstream proxy: %w", err)
	}
	return conn, nil
}

func (p *Proxy) resolve(ctx context.Context, t target) ([]netip.Addr, error) {
	if t.addr.IsValid() {
		return []netip.Addr{t.addr}, nil
	}
	addrs, err := p.resolver.LookupNetIP(ctx, "ip", t.host)
	if err != nil {
		return nil, err
	}
	return checkAddresses(p.Rules, t, addrs)
}

// dialFirst returns the first connection that any of addrs accepts.
func dialFirst(ctx context.Context, addrs []netip.Addr, port uint16) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	won, failed := make(chan net.Conn), make(chan error, len(addrs))
	attempt := func(addr netip.Addr) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addressTarget(addr, port).String())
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
