package policy

import (
	"net/netip"
	"slices"
)

// public says whether addr is on the internet, and not on this host or a
// network near it.
func public(addr netip.Addr) bool {
	addr = addr.Unmap()
	within := func(prefix string) bool { return netip.MustParsePrefix(prefix).Contains(addr) }
	b := addr.As16()
	switch {
	case !addr.IsGlobalUnicast() || addr.IsPrivate():
		return false
	case within("64:ff9b::/96"): // NAT64 leads to the IPv4 address at its end.
		return public(netip.AddrFrom4([4]byte(b[12:])))
	case within("2002::/16"): // So does 6to4, to the one after its prefix.
		return public(netip.AddrFrom4([4]byte(b[2:6])))
	case addr.Is6():
		return within("2000::/3") && !within("2001::/32") // Teredo
	}
	return !slices.ContainsFunc([]string{
		"0.0.0.0/8",        // this network
		"100.64.0.0/10",    // carrier NAT, and overlay networks
		"168.63.129.16/32", // Azure's host agent
		"192.0.0.0/24",     // protocol assignments
		"198.18.0.0/15",    // benchmarking
		"240.0.0.0/4",      // reserved
	}, within)
}
