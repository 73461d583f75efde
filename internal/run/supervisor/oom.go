package supervisor

import (
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/proc"
	"github.com/cgrun/cgrun/internal/run/teardown"
	"github.com/cgrun/cgrun/pkg/report"
)

// watchOOMKills helps to tell the OOM killer's SIGKILL from any other. The kernel counts
// its kills in each cgroup, but does not say who the victims were. So the supervisor looks
// at the main leader after each kill, and keeps count of the kills that it has outlived.
//
// Only leaves with the memory controller are watched. Without it, any kill ends the
// whole payload.
func (s *supervisor) watchOOMKills() (outlived *atomic.Int64) {
	outlived = new(atomic.Int64)
	for i, leaf := range s.leaves {
		leaf.WatchOOMKills(s.ctx, func(total int64) {
			if i == 0 && s.leaderIsUnharmed() {
				outlived.Store(total)
			}
			// If a sidecar reached its leaf's copy of the ceiling, the kernel has ended
			// only that leaf. A kill at the payload's own ceiling ends the leader too.
			if i > 0 && leaf.OOMGroupKilled() {
				s.cancel(stopReason(report.OOM))
			}
		})
	}
	return outlived
}

// leaderIsUnharmed reports whether the main leader lives and has not been sent SIGKILL.
// The kernel counts a kill and sends the signal under the victim's task lock, which a
// reader of /proc/PID/status takes too, so a victim whose kill was counted cannot pass.
func (s *supervisor) leaderIsUnharmed() bool {
	leader := s.tree.Groups[0]
	pids := []int{leader.PID}
	if s.plan.Sandbox != nil {
		// The death of a sandbox's init kills everything in the sandbox.
		pids = append(pids, leader.Parent)
	}
	for _, pid := range pids {
		if killed, err := proc.KillPending(pid); killed || err != nil {
			return false
		}
	}
	// If the leader still lives, those numbers were its own and its parent's.
	return teardown.LeaderLives(&s.owner, leader)
}

// leaderWasOOMKilled reports whether the main leader, which has just ended, was a victim of
// the kernel's OOM killer or of systemd-oomd. Kills in a sidecar or a nested run do not count.
func (s *supervisor) leaderWasOOMKilled(outlived *atomic.Int64) bool {
	if status, _ := s.launcher.status(0); s.scope == nil || status.Signal() != unix.SIGKILL {
		return false
	}
	usage := s.leaves[0].Usage()
	if usage.OOMKills == nil {
		// No leaf has the memory controller, so the payload counts for them.
		usage = s.scope.Payload.Usage()
	}
	return usage.OOMDKills != nil || usage.OOMKills != nil && *usage.OOMKills > outlived.Load()
}
