package divert

import (
	"encoding/binary"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// The netlink libraries open their own sockets, and these must come from another process.

// message returns a request, with body after its header.
func message(kind, flags uint16, body ...[]byte) []byte {
	joined := slices.Concat(body...)
	m := binary.NativeEndian.AppendUint32(nil, uint32(unix.SizeofNlMsghdr+len(joined)))
	m = binary.NativeEndian.AppendUint16(binary.NativeEndian.AppendUint16(m, kind), flags|unix.NLM_F_REQUEST)
	// The sequence number and the sender are not needed.
	return slices.Concat(m, make([]byte, 8), joined)
}

// attribute returns a value with its length and type before it, padded to four bytes.
func attribute(kind uint16, value ...[]byte) []byte {
	joined := slices.Concat(value...)
	header := binary.NativeEndian.AppendUint16(binary.NativeEndian.AppendUint16(nil, uint16(unix.SizeofNlAttr+len(joined))), kind)
	return slices.Concat(header, joined, make([]byte, -len(joined)&3))
}

func nested(kind uint16, attributes ...[]byte) []byte {
	return attribute(kind|unix.NLA_F_NESTED, attributes...)
}

func text(kind uint16, value string) []byte { return attribute(kind, []byte(value+"\x00")) }

// number is in the network's byte order, as nftables wants it.
func number(kind uint16, value uint32) []byte {
	return attribute(kind, binary.BigEndian.AppendUint32(nil, value))
}

// request sends messages and returns the first error. The kernel carries them out before the
// send returns, and answers only those that fail.
func request(socket *os.File, messages ...[]byte) error {
	fd := int(socket.Fd())
	// Without a destination, the kernel would also ask for the capabilities of whoever made the socket.
	if err := unix.Sendto(fd, slices.Concat(messages...), 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return err
	}
	var first error
	for answer := make([]byte, unix.SizeofNlMsghdr+4); ; {
		n, _, err := unix.Recvfrom(fd, answer, unix.MSG_DONTWAIT)
		if err != nil {
			return first
		}
		code := int32(binary.NativeEndian.Uint32(answer[unix.SizeofNlMsghdr:]))
		if first == nil && n == len(answer) && binary.NativeEndian.Uint16(answer[4:]) == unix.NLMSG_ERROR && code != 0 {
			first = syscall.Errno(-code)
		}
	}
}
