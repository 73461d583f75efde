package teardown

import (
	"context"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/pkg/report"
)

// Unanchor ends job control on the main command's terminal, if it has one; see
// Owner.Unanchor. Until then its group is never empty.
func (r *Run) Unanchor(stop syscall.Signal) {
	if len(r.Groups) > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		r.note(r.Owner.Unanchor(ctx, r.Groups[0], stop))
	}
}

// WatchHangUps counts as killed the orphans that the kernel hangs up on when the
// leader of their terminal exits. Without cgrun's terminal they would live on.
func (r *Run) WatchHangUps() {
	r.Reaper.Reaped = func(pid int, name string, status syscall.WaitStatus) {
		if status.Signal() == unix.SIGHUP && len(r.Groups) > 0 && !LeaderLives(r.Owner, r.Groups[0]) {
			r.roster.add([]int{pid}, unix.SIGHUP, func([]int) []report.Process {
				return []report.Process{{PID: pid, Command: name}}
			})
		}
	}
}
