package network

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/gateway/policy"
	"github.com/cgrun/cgrun/internal/gateway/protocol"
	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/pkg/report"
)

const (
	// DeliveryWait is how long a gateway may go on, once its sandbox is empty, to deliver what
	// was written there.
	DeliveryWait = 5 * time.Second
	// answerWait bounds the wait for a gateway to carry out an order.
	answerWait     = 5 * time.Second
	maxDeniedHosts = 100
)

// account is what the gateway has been told, and what it has said.
type account struct {
	mu    sync.Mutex
	rules policy.Rules
	// network has the fields that come from the gateway.
	network  report.Network
	onDenial func(report.Denial)
}

func (a *account) change(edit func(*report.Network)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	edit(&a.network)
}

func (a *account) currentRules() policy.Rules {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.rules
}

func (a *account) take(notice protocol.Notice) {
	a.change(func(n *report.Network) {
		switch {
		case notice.Attached != nil:
			n.ProxyOnly = notice.Attached.ProxyOnly
		case notice.Traffic != nil:
			n.Traffic, n.Undelivered = notice.Traffic.Hosts, notice.Traffic.Undelivered
		case notice.Denied != nil:
			denial := report.Denial{Host: notice.Denied.Host, Count: notice.Denied.Count}
			if notice.Denied.Missing != denial.Host {
				denial.MissingRule = notice.Denied.Missing
			}
			countDenial(n, denial)
			if a.onDenial != nil {
				a.onDenial(denial)
			}
		}
	})
}

func countDenial(n *report.Network, denial report.Denial) {
	n.DeniedTotal += denial.Count
	if i := slices.IndexFunc(n.Denied, func(d report.Denial) bool { return d.Host == denial.Host }); i >= 0 {
		denial.Count += n.Denied[i].Count
		n.Denied[i] = denial
	} else if len(n.Denied) < maxDeniedHosts && denial.Host != protocol.OtherHosts {
		n.Denied = append(n.Denied, denial)
	}
}

// WatchDenials calls notify with the denials so far, and then with each new one. It must not
// block, or call the bridge.
func (b *Bridge) WatchDenials(notify func(report.Denial)) {
	b.account.change(func(n *report.Network) {
		for _, denial := range n.Denied {
			notify(denial)
		}
		b.account.onDenial = notify
	})
}

// PlanUpdate returns the rules that are left when deny is withdrawn and then allow is added.
func (b *Bridge) PlanUpdate(allow, deny []string) (policy.Rules, error) {
	if !b.LeadsOut() {
		return nil, NoGateway(len(allow) > 0)
	}
	denied, err := policy.ParseRules(deny)
	var rules policy.Rules
	if err == nil {
		rules, err = b.account.currentRules().Without(denied)
	}
	if err != nil {
		return nil, invalid(fault.DenyHosts, err)
	}
	if rules, err = policy.ParseRules(append(rules.Strings(), allow...)); err != nil {
		return nil, invalid(fault.AllowHosts, err)
	}
	return rules, nil
}

// SetRules replaces the rules. When it returns, the connections that they do not allow have
// been cut.
func (b *Bridge) SetRules(rules policy.Rules) error {
	if err := b.gateway.ask(protocol.Order{Rules: new(append([]string{}, rules.Strings()...))}, answerWait); err != nil {
		return fault.New(report.CodeFailed, fault.AllowHosts, "the gateway did not confirm the new rules: "+err.Error(), "")
	}
	b.account.change(func(*report.Network) { b.account.rules = rules })
	return nil
}

// NoGateway is the refusal to allow, or else to deny, a host for a run that has no way out.
func NoGateway(allowing bool) error {
	field := fault.DenyHosts
	if allowing {
		field = fault.AllowHosts
	}
	return fault.New(report.CodeUnavailable, field, field.String()+": the run began with no allowed host, so it has no gateway to apply one",
		"start the run with "+fault.AllowHosts.String())
}

// Refresh brings the counts that Report gives up to date, unless the gateway is slow to answer.
func (b *Bridge) Refresh() {
	if b.gateway != nil {
		_ = b.gateway.ask(protocol.Order{}, time.Second)
	}
}

// Close ends the gateway once the sandbox is empty, within the time given. It returns the
// evidence that the gateway is gone, or nil if there was none. It may be called again.
func (b *Bridge) Close(within time.Duration) *report.Layer {
	fdpass.CloseAll(b.forGateway)
	if b.gateway == nil {
		return nil
	}
	return new(b.gateway.end(within))
}

// Report returns the rules, and what the gateway has said so far.
func (b *Bridge) Report() (r report.Network) {
	b.account.change(func(n *report.Network) {
		r = *n
		r.Denied, r.AllowedHosts = slices.Clone(n.Denied), b.account.rules.Strings()
	})
	slices.SortFunc(r.Denied, func(a, b report.Denial) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Host, b.Host))
	})
	r.Mode, r.AbstractSocketsClosed = "none", !b.hostNetwork || b.settings.CloseAbstract
	if b.hostNetwork {
		r.Mode = "host"
	} else if b.LeadsOut() {
		r.Mode = "proxy"
	}
	for _, s := range b.setup.Secrets.Secrets {
		r.Secrets = append(r.Secrets, s.Rule())
	}
	for _, f := range b.setup.Forward {
		r.Forwarded = append(r.Forwarded, f.String())
	}
	for _, pair := range b.setup.Publish {
		r.Published = append(r.Published, pair.String())
	}
	return r
}

// Warnings says what the user must know of a network that has ended.
func Warnings(n report.Network) (warnings []string) {
	if n.GatewayError != "" {
		warnings = append(warnings, "the gateway was lost, and with it the sandbox's network: "+n.GatewayError)
	}
	if len(n.Undelivered) > 0 {
		warnings = append(warnings, fmt.Sprintf("not all that the command sent to %s was delivered before the run ended; the connection was reset",
			strings.Join(n.Undelivered, ", ")))
	}
	return warnings
}
