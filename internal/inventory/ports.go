package inventory

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
)

// Port is a socket on which a process of the run waits for callers.
type Port struct {
	// Protocol is "tcp" or "udp".
	Protocol string `json:"protocol"`
	// Address is in the process's own network namespace.
	Address netip.AddrPort `json:"address"`
	// PID is the first of the processes that hold the socket.
	PID int `json:"pid"`
}

// The kernel's states for a listening TCP socket and an unconnected UDP one.
const (
	tcpListen = "0A"
	udpBound  = "07"
)

// listeningPorts leaves out processes whose descriptors the caller may not see.
func listeningPorts(pids []int) (ports []Port) {
	holders := map[string]int{} // by socket inode
	networks := map[string]string{}
	for _, pid := range pids {
		dir := "/proc/" + strconv.Itoa(pid)
		descriptors, _ := os.ReadDir(dir + "/fd")
		for _, fd := range descriptors {
			link, _ := os.Readlink(dir + "/fd/" + fd.Name())
			if inode, ok := strings.CutPrefix(strings.TrimSuffix(link, "]"), "socket:["); ok && holders[inode] == 0 {
				holders[inode] = pid
			}
		}
		if network, err := os.Readlink(dir + "/ns/net"); err == nil && networks[network] == "" {
			networks[network] = dir
		}
	}
	if len(holders) == 0 {
		return nil
	}
	for _, dir := range networks {
		for file, state := range map[string]string{"tcp": tcpListen, "tcp6": tcpListen, "udp": udpBound, "udp6": udpBound} {
			table, _ := os.ReadFile(dir + "/net/" + file)
			for line := range strings.Lines(string(table)) {
				if address, inode, ok := parseSocket(line, state); ok && holders[inode] != 0 {
					ports = append(ports, Port{Protocol: file[:3], Address: address, PID: holders[inode]})
				}
			}
		}
	}
	slices.SortFunc(ports, func(a, b Port) int {
		return cmp.Or(cmp.Compare(a.Address.Port(), b.Address.Port()), cmp.Compare(a.Protocol, b.Protocol), a.Address.Compare(b.Address))
	})
	return ports
}

// parseSocket reads a line of /proc/net/tcp or its kin, if it is in that state.
func parseSocket(line, state string) (address netip.AddrPort, inode string, ok bool) {
	fields := strings.Fields(line)
	if len(fields) < 10 || fields[3] != state {
		return netip.AddrPort{}, "", false
	}
	hostText, portText, _ := strings.Cut(fields[1], ":")
	host, hostErr := hex.DecodeString(hostText)
	port, portErr := strconv.ParseUint(portText, 16, 16)
	// Each 32-bit word is printed in the machine's own byte order.
	for word := host; len(word) >= 4; word = word[4:] {
		binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
	}
	addr, ok := netip.AddrFromSlice(host)
	return netip.AddrPortFrom(addr, uint16(port)), fields[9], ok && hostErr == nil && portErr == nil
}
