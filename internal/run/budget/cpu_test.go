package budget

import (
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/must"
)

func TestOwnAffinityDoesNotBoundTheProcessors(t *testing.T) {
	const pinned = "BUDGET_TEST_PINNED"
	if os.Getenv(pinned) != "" {
		stat, err := os.ReadFile("/proc/stat")
		must.Do(t, err)
		online := len(regexp.MustCompile(`(?m)^cpu\d`).FindAll(stat, -1))
		if got := machineProcessors(); got < online || runtime.NumCPU() != 1 {
			t.Errorf("counted %d of %d processors, in a process that may use %d", got, online, runtime.NumCPU())
		}
		return
	}
	// Go counts its processors at start-up, so the check runs in a child of a pinned
	// thread. The thread stays locked, and so ends with the test.
	runtime.LockOSThread()
	var allowed, one unix.CPUSet
	must.Do(t, unix.SchedGetaffinity(0, &allowed))
	for cpu := 0; one.Count() == 0; cpu++ {
		if allowed.IsSet(cpu) {
			one.Set(cpu)
		}
	}
	must.Do(t, unix.SchedSetaffinity(0, &one))
	child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), pinned+"=1")
	if out, err := child.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
