package reap_test

import (
	"os/exec"
	"strconv"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/reap"
)

// crowd leaves n sleeping orphans, and returns their numbers.
func crowd(t *testing.T, reaper *reap.Reaper, n int) []int {
	t.Helper()
	must.Do(t, exec.Command("perl", "-e", `for (1 .. shift) { fork or sleep 600, exit }`, strconv.Itoa(n)).Run())
	pids, err := reaper.Orphans()
	must.Do(t, err)
	return pids
}

// end kills the orphans, and reaps until Wake has announced them all.
func end(t *testing.T, reaper *reap.Reaper, pids []int) {
	t.Helper()
	left := map[int]bool{}
	for _, pid := range pids {
		left[pid] = true
		must.Do(t, reaper.Signal(pid, unix.SIGKILL))
	}
	reaper.Reaped = func(pid int, _ string, _ syscall.WaitStatus) {
		if !left[pid] {
			t.Errorf("%d was reaped twice, or was not killed", pid)
		}
		delete(left, pid)
	}
	for len(left) > 0 {
		<-reaper.Wake()
		_, err := reaper.Reap()
		must.Do(t, err)
	}
}

// The younger half hides behind the older, which is more than one batch.
func TestCrowdIsReapedInAnyOrder(t *testing.T) {
	testhost.Need(t, testhost.Disposable, testhost.Root, testhost.NoSystemd)
	reaper := start(t)
	pids := crowd(t, reaper, 2200)
	if len(pids) != 2200 {
		t.Errorf("%d orphans", len(pids))
	}
	end(t, reaper, pids[len(pids)/2:])
	wantPopulated(t, reaper, true)
	end(t, reaper, pids[:len(pids)/2])
	wantPopulated(t, reaper, false)
}
