package teardown

import (
	"context"
	"errors"
	"slices"

	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// observe probes each layer once. No layer's reading depends on another's.
func (r *Run) observe() report.Cleanup {
	return report.Cleanup{
		Groups: ProbeGroups(r.Owner, r.allGroups()),
		Reaper: layer(r.Reaper.Populated()),
		Cgroup: report.Cgroup{Layer: ProbeCgroup(r.Payload)},
	}
}

// Empty reports whether every layer that is not waived reads empty.
func (r *Run) Empty() bool {
	// The kernel walks a whole group to probe it and every child to find a zombie,
	// so the cgroup goes first.
	return Vacant(ProbeCgroup(r.Payload)) && allVacant(new(r.observe()))
}

func allVacant(seen *report.Cleanup) bool {
	return seen.Reaper.State == report.Empty && Vacant(seen.Cgroup.Layer) && GroupsVacant(seen.Groups)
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

// Place says in the cgroup's evidence which scope it is about.
func Place(cgroup *report.Cgroup, s *scope.Scope) {
	if s != nil {
		handover, _ := s.Export()
		cgroup.Backend, cgroup.Unit, cgroup.Path = string(handover.Placement.Backend), handover.Placement.Unit, s.Root.Path()
	}
}
