package teardown

import (
	"context"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/pkg/reap"
	"github.com/cgrun/cgrun/pkg/report"
)

// EndJobControl ends the two idle processes that make Ctrl-Z work on the main
// command's terminal, if it has one. Until then the command's group is never empty.
// stop is the signal that the group is about to get, or 0 if its leader has exited.
func (t *Tree) EndJobControl(stop syscall.Signal) {
	if len(t.Groups) > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		t.noteFailure(t.Owner.Unanchor(ctx, t.Groups[0], stop))
	}
}

// CountHangUps lists as killed the orphans that the kernel hangs up on when the
// leader of their terminal exits. Without cgrun's terminal they would have lived on.
func (t *Tree) CountHangUps(reaper *reap.Reaper) {
	reaper.Reaped = func(pid int, name string, status syscall.WaitStatus) {
		if status.Signal() == unix.SIGHUP && len(t.Groups) > 0 && !LeaderLives(t.Owner, t.Groups[0]) {
			known := func([]int) []report.Process { return []report.Process{{PID: pid, Command: name}} }
			t.signalled.addNamedBy(known, []int{pid}, unix.SIGHUP)
		}
	}
}
