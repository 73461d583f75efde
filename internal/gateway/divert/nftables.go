package divert

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// A rule is a list of expressions. Each loads a value into a register, compares one, or acts.
// The rule ends at the first comparison that fails.

const table, chain = "cgrun", "divert"

// These are from linux/netfilter/nf_tables.h and linux/netfilter.h.
const (
	tproxyFamily, tproxyAddress, tproxyPort = 1, 2, 3
	socketKey, socketRegister               = 1, 2
	socketIsTransparent                     = 0
	verdictAccept                           = 1
)

func command(kind, flags uint16, attributes ...[]byte) []byte {
	header := []byte{unix.NFPROTO_INET, unix.NFNETLINK_V0, 0, 0}
	return message(unix.NFNL_SUBSYS_NFTABLES<<8|kind, unix.NLM_F_CREATE|flags, header, slices.Concat(attributes...))
}

func newTable() []byte { return command(unix.NFT_MSG_NEWTABLE, 0, text(unix.NFTA_TABLE_NAME, table)) }

func newChain() []byte {
	return command(unix.NFT_MSG_NEWCHAIN, 0, text(unix.NFTA_CHAIN_TABLE, table), text(unix.NFTA_CHAIN_NAME, chain), text(unix.NFTA_CHAIN_TYPE, "filter"),
		nested(unix.NFTA_CHAIN_HOOK, number(unix.NFTA_HOOK_HOOKNUM, unix.NF_INET_PRE_ROUTING), number(unix.NFTA_HOOK_PRIORITY, 0)))
}

func newRule(expressions ...[]byte) []byte {
	return command(unix.NFT_MSG_NEWRULE, unix.NLM_F_APPEND, text(unix.NFTA_RULE_TABLE, table), text(unix.NFTA_RULE_CHAIN, chain),
		nested(unix.NFTA_RULE_EXPRESSIONS, expressions...))
}

func expression(name string, attributes ...[]byte) []byte {
	return nested(unix.NFTA_LIST_ELEM, text(unix.NFTA_EXPR_NAME, name), nested(unix.NFTA_EXPR_DATA, attributes...))
}

func data(kind uint16, value []byte) []byte {
	return nested(kind, attribute(unix.NFTA_DATA_VALUE, value))
}

func compare(operator uint32, value []byte) []byte {
	return expression("cmp", number(unix.NFTA_CMP_SREG, unix.NFT_REG_1), number(unix.NFTA_CMP_OP, operator), data(unix.NFTA_CMP_DATA, value))
}

func metaIs(key uint32, value byte) []byte {
	return append(expression("meta", number(unix.NFTA_META_DREG, unix.NFT_REG_1), number(unix.NFTA_META_KEY, key)), compare(unix.NFT_CMP_EQ, []byte{value})...)
}

func loadFromPacket(header uint32, offset, length int) []byte {
	return expression("payload", number(unix.NFTA_PAYLOAD_DREG, unix.NFT_REG_1), number(unix.NFTA_PAYLOAD_BASE, header),
		number(unix.NFTA_PAYLOAD_OFFSET, uint32(offset)), number(unix.NFTA_PAYLOAD_LEN, uint32(length)))
}

func load(register uint32, value []byte) []byte {
	return expression("immediate", number(unix.NFTA_IMMEDIATE_DREG, register), data(unix.NFTA_IMMEDIATE_DATA, value))
}

func familyOf(addr netip.Addr) byte {
	if addr.Is4() {
		return unix.NFPROTO_IPV4
	}
	return unix.NFPROTO_IPV6
}

func family(addr netip.Addr) []byte { return metaIs(unix.NFT_META_NFPROTO, familyOf(addr)) }

func isTCP() []byte { return metaIs(unix.NFT_META_L4PROTO, unix.IPPROTO_TCP) }

// destination compares the start of a packet's destination address, which has size bytes.
func destination(operator uint32, start []byte, size int) []byte {
	offset := 16
	if size == 16 {
		offset = 24
	}
	return append(loadFromPacket(unix.NFT_PAYLOAD_NETWORK_HEADER, offset, len(start)), compare(operator, start)...)
}

func portIs(value uint16) []byte {
	return append(loadFromPacket(unix.NFT_PAYLOAD_TRANSPORT_HEADER, 2, 2), compare(unix.NFT_CMP_EQ, binary.BigEndian.AppendUint16(nil, value))...)
}

// unlessFirstPacket matches a packet with TCP's ACK flag, which all have but the first. The
// kernel finds their socket without help, so they can skip the other rules.
func unlessFirstPacket() []byte {
	const flagsOffset, ack = 13, 0x10
	mask := expression("bitwise", number(unix.NFTA_BITWISE_SREG, unix.NFT_REG_1), number(unix.NFTA_BITWISE_DREG, unix.NFT_REG_1),
		number(unix.NFTA_BITWISE_LEN, 1), data(unix.NFTA_BITWISE_MASK, []byte{ack}), data(unix.NFTA_BITWISE_XOR, []byte{0}))
	return slices.Concat(loadFromPacket(unix.NFT_PAYLOAD_TRANSPORT_HEADER, flagsOffset, 1), mask, compare(unix.NFT_CMP_NEQ, []byte{0}))
}

// hasOwnListener matches if a socket that is not transparent would take the packet.
func hasOwnListener() []byte {
	return append(expression("socket", number(socketKey, socketIsTransparent), number(socketRegister, unix.NFT_REG_1)), compare(unix.NFT_CMP_EQ, []byte{0})...)
}

func accept() []byte {
	verdict := nested(unix.NFTA_DATA_VERDICT, number(unix.NFTA_VERDICT_CODE, verdictAccept))
	return expression("immediate", number(unix.NFTA_IMMEDIATE_DREG, unix.NFT_REG_VERDICT), nested(unix.NFTA_IMMEDIATE_DATA, verdict))
}

func handTo(listener netip.AddrPort) []byte {
	return slices.Concat(load(unix.NFT_REG_1, listener.Addr().AsSlice()), load(unix.NFT_REG_2, binary.BigEndian.AppendUint16(nil, listener.Port())),
		expression("tproxy", number(tproxyFamily, uint32(familyOf(listener.Addr()))), number(tproxyAddress, unix.NFT_REG_1), number(tproxyPort, unix.NFT_REG_2)),
		accept())
}
