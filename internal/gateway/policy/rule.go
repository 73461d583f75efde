// Package policy says where a sandbox may connect. It reads the rules that users write,
// and judges names and addresses by them. It makes no connection and no lookup.
package policy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// Rule allows one host, or every name below one domain. The zero Rule allows
// nothing.
type Rule struct {
	Target          // A port of 0 is any port.
	subdomains bool // The rule is for names below host, and not for host itself.
}

// ParseRule reads "example.com", "*.example.com", "192.0.2.1" or
// "[2001:db8::1]", each with an optional ":port". Without one, every port is
// allowed.
func ParseRule(s string) (Rule, error) {
	rest, subdomains := strings.CutPrefix(s, "*.")
	t, err := ParseTarget(rest)
	switch {
	case strings.Contains(s, "/"):
		err = errors.New("give a host name or one address, without a scheme, path or mask")
	case strings.Contains(rest, "*"):
		err = errors.New(`a wildcard goes only in front of a domain, as in "*.example.com"`)
	case err == nil && subdomains && t.Addr.IsValid():
		err = errors.New("an address takes no wildcard")
	}
	if err != nil {
		return Rule{}, fmt.Errorf("invalid host %q: %w", s, err)
	}
	return Rule{t, subdomains}, nil
}

// String returns the rule in the form that ParseRule reads.
func (r Rule) String() string {
	if r.subdomains {
		return "*." + r.Target.String()
	}
	return r.Target.String()
}

// Allows reports whether the rule lets the sandbox ask for t.
func (r Rule) Allows(t Target) bool {
	return r.allowsHost(t) && (r.Port == 0 || r.Port == t.Port)
}

func (r Rule) allowsHost(t Target) bool {
	if r.subdomains {
		return !t.Addr.IsValid() && strings.HasSuffix(t.Host, "."+r.Host)
	}
	return r.Host == t.Host
}

// covers reports whether r allows all that other does.
func (r Rule) covers(other Rule) bool {
	if r.Port != 0 && r.Port != other.Port {
		return false
	}
	if other.subdomains {
		return r.subdomains && (r.Host == other.Host || r.allowsHost(other.Target))
	}
	return r.allowsHost(other.Target)
}

// Target is a destination in canonical form, so that equal hosts are equal
// strings.
type Target struct {
	Host string
	Addr netip.Addr // Valid if Host is an address.
	Port uint16
}

// AddressTarget returns the target that is that address.
func AddressTarget(addr netip.Addr, port uint16) Target {
	addr = addr.Unmap()
	return Target{Host: addr.String(), Addr: addr, Port: port}
}

func (t Target) String() string {
	switch {
	case t.Port != 0:
		return net.JoinHostPort(t.Host, strconv.Itoa(int(t.Port)))
	case t.Addr.Is6():
		return "[" + t.Host + "]"
	}
	return t.Host
}

// ParseTarget reads a name or an address, with an optional port.
func ParseTarget(s string) (Target, error) {
	host, port := s, uint16(0)
	if h, p, err := net.SplitHostPort(s); err == nil {
		if port, err = parsePort(p); err != nil {
			return Target{}, err
		}
		host = h
	} else if strings.HasPrefix(s, "[") && strings.HasSuffix(s, "]") {
		host = s[1 : len(s)-1]
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		if addr.Zone() != "" {
			return Target{}, errors.New("an address takes no zone")
		}
		return AddressTarget(addr, port), nil
	}
	host = strings.TrimSuffix(host, ".")
	if err := checkName(host); err != nil {
		return Target{}, err
	}
	return Target{Host: strings.ToLower(host), Port: port}, nil
}

func parsePort(s string) (uint16, error) {
	port, err := strconv.ParseUint(s, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("port %q is not a number from 1 to 65535", s)
	}
	return uint16(port), nil
}

func checkName(name string) error {
	if len(name) > 253 {
		return errors.New("a name has at most 253 characters")
	}
	var last string
	for last = range strings.SplitSeq(name, ".") {
		if last == "" || len(last) > 63 {
			return errors.New("each part of a name has 1 to 63 characters")
		}
		for _, c := range last {
			if c > '~' {
				return errors.New("write an international name in its xn-- form")
			}
			if !isAlphanumeric(c) && c != '-' && c != '_' {
				return fmt.Errorf("a name cannot hold %q", c)
			}
		}
	}
	// Other resolvers read 2130706433 and 0x7f.1 as addresses.
	if last = strings.ToLower(last); strings.Trim(last, "0123456789") == "" ||
		strings.HasPrefix(last, "0x") && strings.Trim(last[2:], "0123456789abcdef") == "" {
		return errors.New("neither a name nor an address in its usual form")
	}
	return nil
}

func isAlphanumeric(c rune) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}
