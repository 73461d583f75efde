package scope

import (
	"os"
	"path/filepath"
	"strconv"
)

// Prime makes the Enrol that follows soon, in any process, quicker. It changes
// nothing, may block for some 20 ms, and does nothing on the Direct back end.
//
// When no process has changed cgroup for a while, the next move waits for an RCU
// grace period, and moves that follow it closely do not. Prime takes that wait
// early, by asking to move one thread into another domain cgroup. The kernel
// waits first and then always refuses.
func (p Placement) Prime() {
	if p.Backend != Systemd {
		return
	}
	threads, err := os.OpenFile(filepath.Join(p.managerDirectory(), "cgroup.threads"), os.O_WRONLY, 0)
	if err != nil {
		return
	}
	defer threads.Close()
	_, _ = threads.WriteString(strconv.Itoa(os.Getpid()))
}
