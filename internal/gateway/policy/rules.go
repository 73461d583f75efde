package policy

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/cgrun/cgrun/internal/fault"
)

// MaxRules bounds the allowed hosts, the forwarded ports and the published ports, each.
const MaxRules = 1000

// Rules is a list of allowed hosts. No method changes it.
type Rules []Rule

// ParseRules reads rules as ParseRule does, and "@name" as the rules of that host set.
func ParseRules(texts []string) (Rules, error) {
	var rules Rules
	for _, text := range texts {
		members, err := expand(text)
		if err != nil {
			return nil, err
		}
		for _, member := range members {
			rule, err := ParseRule(member)
			if err != nil {
				return nil, err
			}
			if !slices.Contains(rules, rule) {
				rules = append(rules, rule)
			}
		}
		if len(rules) > MaxRules {
			return nil, fmt.Errorf("at most %d values are allowed", MaxRules)
		}
	}
	return rules, nil
}

// Strings returns the rules in the form that ParseRules reads.
func (rs Rules) Strings() (texts []string) {
	for _, rule := range rs {
		texts = append(texts, rule.String())
	}
	return texts
}

// Without returns the rules that are left when all that denied names is withdrawn. Rules
// have no exceptions, so it fails if a wider rule would still allow a part of that. It also
// fails if nothing is withdrawn.
func (rs Rules) Without(denied Rules) (Rules, error) {
	left := slices.DeleteFunc(slices.Clone(rs), func(r Rule) bool {
		return slices.ContainsFunc(denied, func(d Rule) bool { return d.covers(r) })
	})
	for _, d := range denied {
		for _, r := range left {
			anyPortOfD, anyPortOfR := d, r
			anyPortOfD.Port, anyPortOfR.Port = 0, 0
			if (anyPortOfR.covers(anyPortOfD) || anyPortOfD.covers(anyPortOfR)) && (r.Port == 0 || d.Port == 0 || r.Port == d.Port) {
				return nil, fmt.Errorf("%s would still be allowed by %s; withdraw that rule, and allow what should stay", d, r)
			}
		}
	}
	if len(left) == len(rs) && len(denied) > 0 {
		return nil, fmt.Errorf("no rule allows %s", denied[0])
	}
	return left, nil
}

// Allows reports whether some rule lets the sandbox ask for t.
func (rs Rules) Allows(t Target) bool {
	return slices.ContainsFunc(rs, func(r Rule) bool { return r.Allows(t) })
}

// AllowsHost reports whether some port of t's host is allowed.
func (rs Rules) AllowsHost(t Target) bool {
	return slices.ContainsFunc(rs, func(r Rule) bool { return r.allowsHost(t) })
}

// Reaches reports whether an allowed name may lead to addr: a public address may, and
// any other only if a rule names it.
func (rs Rules) Reaches(addr netip.Addr, port uint16) bool {
	return public(addr) || rs.Allows(AddressTarget(addr, port))
}

// DeniedError is the refusal of a destination by the rules.
type DeniedError struct {
	cause string
	// Missing is what a rule would have to name.
	Missing Target
}

func (d *DeniedError) Error() string { return d.cause + "; " + d.Remedy() }

// Remedy says which rule to add.
func (d *DeniedError) Remedy() string { return "add " + fault.AllowHosts.Is(d.Missing.String()) }

// Check applies the rules to the destination that a client asked for.
func (rs Rules) Check(t Target) error {
	if rs.Allows(t) {
		return nil
	}
	if !t.Addr.IsValid() && !rs.AllowsHost(t) {
		t.Port = 0
	}
	return &DeniedError{cause: t.String() + " is not allowed", Missing: t}
}

// CheckAddresses returns those of t's addresses that may be dialled.
func (rs Rules) CheckAddresses(t Target, addrs []netip.Addr) ([]netip.Addr, error) {
	usable := slices.DeleteFunc(slices.Clone(addrs), func(a netip.Addr) bool { return !rs.Reaches(a, t.Port) })
	if len(usable) == 0 && len(addrs) > 0 {
		missing := AddressTarget(addrs[0], t.Port)
		return nil, &DeniedError{cause: fmt.Sprintf("%s leads to %s, which is not a public address", t.Host, missing.Host), Missing: missing}
	}
	return usable, nil
}
