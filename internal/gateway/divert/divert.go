// Package divert makes the kernel hand a network namespace's TCP connections to one listener,
// whatever their destination. The listener must be transparent (IP_TRANSPARENT). The local
// address of a connection that it accepts is then the address that the client asked for.
//
// The namespace has only a loopback device. A route makes an address local to it, and a TPROXY
// rule of nftables picks the listener. An address without a route stays unreachable, so
// connecting to it fails at once.
package divert

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// loopbackIndex is the loopback device's number in every namespace.
const loopbackIndex = 1

// Namespace changes one network namespace. The calling process needs CAP_NET_ADMIN over it.
type Namespace struct {
	// Routes and Filter are its NETLINK_ROUTE and NETLINK_NETFILTER sockets.
	Routes, Filter *os.File
	// Own is the IPv4 address that its clients connect from.
	Own netip.Addr
}

// Begin gives the namespace its own address and an empty list of rules. It fails if the
// kernel lacks nftables.
func (n Namespace) Begin() error {
	if err := n.change(newTable(), newChain(), newRule(unlessFirstPacket(), accept())); err != nil {
		return err
	}
	header := binary.NativeEndian.AppendUint32([]byte{unix.AF_INET, 32, 0, unix.RT_SCOPE_UNIVERSE}, loopbackIndex)
	if err := request(n.Routes, message(unix.RTM_NEWADDR, unix.NLM_F_CREATE, header, attribute(unix.IFA_LOCAL, n.Own.AsSlice()))); err != nil {
		return fmt.Errorf("add the address %s: %w", n.Own, err)
	}
	return nil
}

// DivertRouted sends to listener the connections to every address of its family that Route
// has been or will be given.
func (n Namespace) DivertRouted(listener netip.AddrPort) error {
	outward := [][]byte{family(listener.Addr()), destination(unix.NFT_CMP_NEQ, netip.IPv6Loopback().AsSlice(), 16)}
	if listener.Addr().Is4() {
		outward = [][]byte{family(listener.Addr()), destination(unix.NFT_CMP_NEQ, []byte{127}, 4), destination(unix.NFT_CMP_NEQ, n.Own.AsSlice(), 4)}
	}
	return n.change(newRule(append(outward, isTCP(), handTo(listener))...))
}

// Route makes the addresses of prefix reachable.
func (n Namespace) Route(prefix netip.Prefix) error {
	header := []byte{unix.AF_INET6, byte(prefix.Bits()), 0, 0, unix.RT_TABLE_LOCAL, unix.RTPROT_STATIC, unix.RT_SCOPE_HOST, unix.RTN_LOCAL, 0, 0, 0, 0}
	attributes := append(attribute(unix.RTA_DST, prefix.Addr().AsSlice()), attribute(unix.RTA_OIF, binary.NativeEndian.AppendUint32(nil, loopbackIndex))...)
	if prefix.Addr().Is4() {
		header[0], attributes = unix.AF_INET, append(attributes, attribute(unix.RTA_PREFSRC, n.Own.AsSlice())...)
	}
	if err := request(n.Routes, message(unix.RTM_NEWROUTE, unix.NLM_F_CREATE, header, attributes)); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("add a route to %s: %w", prefix, err)
	}
	return nil
}

// DivertLoopback sends to listener the connections to a loopback address on which nothing in
// the namespace listens. A port of 0 is every port. The ports of except are left alone.
func (n Namespace) DivertLoopback(address, listener netip.AddrPort, except []uint16) error {
	addr := address.Addr()
	match := [][]byte{family(addr), destination(unix.NFT_CMP_EQ, addr.AsSlice(), addr.BitLen()/8), isTCP()}
	if address.Port() != 0 {
		match = append(match, portIs(address.Port()))
	}
	var rules [][]byte
	for _, excepted := range except {
		if address.Port() == 0 || address.Port() == excepted {
			rules = append(rules, newRule(append(match, portIs(excepted), accept())...))
		}
	}
	return n.change(append(rules, newRule(append(match, hasOwnListener(), accept())...), newRule(append(match, handTo(listener))...))...)
}

// change carries out nftables messages, all or none.
func (n Namespace) change(messages ...[]byte) error {
	subsystem := []byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, unix.NFNL_SUBSYS_NFTABLES}
	batch := append([][]byte{message(unix.NFNL_MSG_BATCH_BEGIN, 0, subsystem)}, messages...)
	if err := request(n.Filter, append(batch, message(unix.NFNL_MSG_BATCH_END, 0, subsystem))...); err != nil {
		return fmt.Errorf("add a TPROXY rule to nftables: %w", err)
	}
	return nil
}
