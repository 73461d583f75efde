package scope

import (
	"os"
	"path/filepath"
	"strconv"
)

// Prime makes the Enrol that follows soon, in any process, quicker. It changes
// nothing, may block for some 20 ms, and does nothing on the Direct back end.
//
// The first migration after a quiet spell waits for an RCU grace period, and
// those just after it do not. Asking to move one thread into another domain
// starts that wait, and is then always refused.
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
