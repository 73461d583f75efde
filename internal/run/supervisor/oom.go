package supervisor

import (
	"github.com/cgrun/cgrun/internal/run/teardown"
	"github.com/cgrun/cgrun/pkg/report"
)

// watchOOMKills follows the kernel's kills in the leaves that have the memory controller.
// In the others, any kill ends the whole payload. The result is for the main leader.
func (s *supervisor) watchOOMKills() *teardown.OOMWatch {
	watch, leader := new(teardown.OOMWatch), s.tree.Groups[0]
	var vital []int
	if s.plan.Sandbox != nil {
		// The death of a sandbox's init kills everything in the sandbox.
		vital = []int{leader.Parent}
	}
	for i, leaf := range s.leaves {
		leaf.WatchOOMKills(s.ctx, func(total int64) {
			if i == 0 {
				watch.Note(total, &s.owner, leader, vital...)
			}
			// If a sidecar reached its leaf's copy of the ceiling, the kernel has ended
			// only that leaf. A kill at the payload's own ceiling ends the leader too.
			if i > 0 && leaf.OOMGroupKilled() {
				s.cancel(stopReason(report.OOM))
			}
		})
	}
	return watch
}
