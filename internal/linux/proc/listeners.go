package proc

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
)

// Listeners returns the inode numbers of the TCP sockets that listen on a port, in the network
// namespace of a process.
func Listeners(pid int, port uint16) ([]string, error) {
	sockets, err := listenersIn(fmt.Sprintf("/proc/%d/net/tcp", pid), port)
	sockets6, err6 := listenersIn(fmt.Sprintf("/proc/%d/net/tcp6", pid), port)
	if errors.Is(err6, fs.ErrNotExist) { // The kernel has no IPv6.
		err6 = nil
	}
	return append(sockets, sockets6...), errors.Join(err, err6)
}

func listenersIn(path string, port uint16) (sockets []string, err error) {
	const local, state, inode, listening = 1, 3, 9, "0A"
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	lines.Scan() // The first line has the headings.
	for lines.Scan() {
		// The kernel lists every listener before the first connection.
		fields := strings.Fields(lines.Text())
		if len(fields) <= inode || fields[state] != listening {
			break
		}
		if strings.HasSuffix(fields[local], fmt.Sprintf(":%04X", port)) {
			sockets = append(sockets, fields[inode])
		}
	}
	return sockets, lines.Err()
}
