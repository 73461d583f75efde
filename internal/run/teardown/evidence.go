package teardown

import (
	"context"
	"errors"
	"slices"

	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// Empty reports whether nothing is left in any layer that the caller holds.
func (t *Tree) Empty() bool {
	// A helper's children become orphans only as it exits, so the helpers go first.
	for _, helper := range t.Helpers {
		if exited, _ := helper.Exited(); !exited {
			return false
		}
	}
	// The kernel walks a whole group to probe it, and every child to find a zombie,
	// so the cheap reading of the cgroup comes before those.
	if !Vacant(ProbeCgroup(t.Cgroup)) || !GroupsVacant(ProbeGroups(t.Owner, t.allGroups())) {
		return false
	}
	if t.reaperIsEvidence() {
		return t.probeReaper().State == report.Empty
	}
	return len(t.livingLeaders()) == 0 && len(t.orphans()) == 0
}

// evidence probes each layer once, and names what was signalled and what is left.
// No layer's reading depends on another's.
func (t *Tree) evidence() report.Cleanup {
	seen := report.Cleanup{
		Groups: ProbeGroups(t.Owner, t.allGroups()),
		Reaper: t.probeReaper(),
		Cgroup: report.Cgroup{Layer: ProbeCgroup(t.Cgroup)},
	}
	var survivors []int
	if !Vacant(seen.Cgroup.Layer) {
		survivors = t.members()
	}
	if seen.Reaper.State != report.Empty {
		survivors = slices.Concat(survivors, t.orphans(), t.livingLeaders())
	}
	t.signalled.report(&seen, survivors)
	reaperVacant := seen.Reaper.State == report.Empty || !t.reaperIsEvidence() && len(survivors) == 0
	if !reaperVacant || !Vacant(seen.Cgroup.Layer) || !GroupsVacant(seen.Groups) {
		seen.Errors = t.failures
	}
	return seen
}

func (t *Tree) probeReaper() report.Layer {
	if t.Reaper == nil || t.ReaperTookOver {
		return report.Layer{State: report.Unknown, Error: "only the supervisor can read it"}
	}
	return layer(t.Reaper.Populated())
}

// ProbeGroups reads the groups layer.
func ProbeGroups(owner *pidfdgroup.Owner, groups []pidfdgroup.Group) []report.Group {
	seen := make([]report.Group, len(groups))
	for i, group := range groups {
		seen[i] = report.Group{PID: group.PID, StartTicks: group.StartTicks, Layer: layer(owner.Populated(group))}
	}
	return seen
}

// LeaderLives reports whether the group's leader has yet to exit.
func LeaderLives(owner *pidfdgroup.Owner, group pidfdgroup.Group) bool {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	return errors.Is(owner.Wait(ended, group), context.Canceled)
}

// ProbeCgroup reads the cgroup layer, which is waived if there is no cgroup.
func ProbeCgroup(cgroup *scope.Cgroup) report.Layer {
	if cgroup == nil {
		return report.Layer{State: report.Waived}
	}
	return layer(cgroup.Populated())
}

// Vacant reports whether a layer is empty or waived.
func Vacant(seen report.Layer) bool {
	return seen.State == report.Empty || seen.State == report.Waived
}

// GroupsVacant reports whether every group is empty or waived.
func GroupsVacant(groups []report.Group) bool {
	return !slices.ContainsFunc(groups, func(group report.Group) bool { return !Vacant(group.Layer) })
}

func layer(populated bool, err error) report.Layer {
	switch {
	case errors.Is(err, pidfdgroup.ErrUnsupported):
		return report.Layer{State: report.Waived}
	case err != nil:
		return report.Layer{State: report.Unknown, Error: err.Error()}
	case populated:
		return report.Layer{State: report.Populated}
	default:
		return report.Layer{State: report.Empty}
	}
}

// NameScope says in the cgroup's evidence which scope it is about.
func NameScope(cgroup *report.Cgroup, s *scope.Scope) {
	if s != nil {
		handover, _ := s.Export()
		cgroup.Backend, cgroup.Unit, cgroup.Path = string(handover.Placement.Backend), handover.Placement.Unit, s.Root.Path()
	}
}
