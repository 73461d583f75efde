package control

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/pkg/report"
)

// pidNamespace is the calling process's.
const pidNamespace = "/proc/self/ns/pid"

// An entrance is the way by which a client came.
type entrance int

const (
	// inProcess is a client in the controller's own process.
	inProcess entrance = iota
	ownersSocket
	sandboxSocket
)

// peer is what the kernel says of a client.
type peer struct {
	entrance entrance
	// step is the step that the client's process is in, or 0.
	step int
}

// identify checks the user of a new connection, and finds the step that it is in. payload
// is the path of the run's payload cgroup, or empty if the run has none.
func identify(socket int, by entrance, payload string) (peer, error) {
	p := peer{entrance: by}
	if by == inProcess {
		return p, nil
	}
	credentials, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return p, os.NewSyscallError("getsockopt", err)
	}
	if by == ownersSocket && credentials.Uid != 0 && int(credentials.Uid) != os.Geteuid() {
		return p, fault.New(report.CodePermission, fault.None, "only the run's owner and root can control it", "")
	}
	if payload == "" {
		return p, nil
	}
	below, inRun := strings.CutPrefix(cgroupOf(socket, int(credentials.Pid)), payload+"/")
	if by == sandboxSocket && !inRun {
		return p, fault.New(report.CodePermission, fault.None, "the process that connected has left, or is not one of the run's", "")
	}
	// A command can make cgroups of any name, but only below its own leaf.
	for name := range strings.SplitSeq(below, "/") {
		digits, isStep := strings.CutPrefix(name, "step-")
		number, err := strconv.Atoi(digits)
		if !inRun || !isStep || err != nil {
			break
		}
		p.step = number
	}
	return p, nil
}

// cgroupOf returns the cgroup of the process that connected, or "" if that has exited.
func cgroupOf(socket, pid int) string {
	memberships, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	// Since Linux 6.5 the socket has a pidfd, which shows that the number was still the peer's.
	fd, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_PEERPIDFD)
	if err == nil {
		process, err := pidfd.New(fd)
		if err != nil {
			return ""
		}
		defer process.Close()
		if exited, err := process.Exited(); exited || err != nil {
			return ""
		}
	} else if !errors.Is(err, unix.ENOPROTOOPT) {
		return ""
	}
	_, cgroup, _ := strings.Cut("\n"+string(memberships), "\n0::")
	cgroup, _, _ = strings.Cut(cgroup, "\n")
	return cgroup
}

// checkOutsideSandbox refuses a client that cannot show this process's own PID namespace.
// A sandbox has its owner's user id, so the peer's credentials do not tell it apart.
func checkOutsideSandbox(shown *os.File) error {
	own, err := os.Stat(pidNamespace)
	if err != nil {
		return err
	}
	if theirs, err := shown.Stat(); err == nil && os.SameFile(own, theirs) {
		return nil
	}
	return fault.New(report.CodePermission, fault.None, "a run cannot be controlled from a sandbox, or from another PID namespace", "")
}
