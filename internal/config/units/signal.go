package units

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// The real-time signals, as glibc and so the shells and systemd number them.
const (
	rtMin syscall.Signal = 34
	rtMax syscall.Signal = 64
)

// ParseSignal reads "TERM", "sigterm", "15", "RTMIN+3" or "RTMAX-1". Zero is
// not a signal.
func ParseSignal(s string) (syscall.Signal, error) {
	word := strings.ToUpper(strings.TrimSpace(s))
	if n, err := strconv.ParseUint(word, 10, 8); err == nil && n > 0 && n <= uint64(rtMax) {
		return syscall.Signal(n), nil
	}
	name := "SIG" + strings.TrimPrefix(word, "SIG")
	if sig := unix.SignalNum(name); sig != 0 {
		return sig, nil
	}
	for sig := rtMin; sig <= rtMax; sig++ {
		if name == SignalName(sig) || name == realTimeName("SIGRTMAX", sig-rtMax) {
			return sig, nil
		}
	}
	return 0, fmt.Errorf("%q is not a signal such as TERM, SIGINT or 9", s)
}

// SignalName gives a name such as "SIGTERM" or "SIGRTMIN+3", or the number of
// a signal that has none. [ParseSignal] gives the signal back.
func SignalName(sig syscall.Signal) string {
	if name := unix.SignalName(sig); name != "" {
		return name
	}
	if sig >= rtMin && sig <= rtMax {
		return realTimeName("SIGRTMIN", sig-rtMin)
	}
	return strconv.Itoa(int(sig))
}

func realTimeName(base string, offset syscall.Signal) string {
	if offset == 0 {
		return base
	}
	return fmt.Sprintf("%s%+d", base, int(offset))
}
