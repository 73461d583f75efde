package record

import "github.com/cgrun/cgrun/pkg/report"

// Verdict sums up each layer's last observation. supervised says whether the
// supervisor delivered its evidence.
func Verdict(c *report.Cleanup, supervised bool) report.Verdict {
	if len(c.Groups) == 0 || c.CaptureAbandoned || c.SurvivorsTotal > 0 || c.UncleanSteps > 0 {
		return report.Unclean
	}
	if c.Gateway != nil && c.Gateway.State != report.Empty {
		return report.Unclean
	}
	states := []report.State{c.Cgroup.State}
	for _, group := range c.Groups {
		states = append(states, group.State)
	}
	observed := false
	for _, state := range states {
		if state != report.Empty && state != report.Waived {
			return report.Unclean
		}
		observed = observed || state == report.Empty
	}
	switch {
	case supervised && c.Reaper.State == report.Empty:
		return report.Clean
	case !supervised && observed:
		return report.Forced
	default:
		return report.Unclean
	}
}

// NoEvidence is the cleanup of a step of which no layer could be read, for that reason.
// leader is the PID of its command.
func NoEvidence(leader int, reason string) *report.Cleanup {
	unknown := report.Layer{State: report.Unknown, Error: reason}
	return &report.Cleanup{
		Verdict: report.Unclean, Groups: []report.Group{{PID: leader, Layer: unknown}}, Reaper: unknown, Cgroup: report.Cgroup{Layer: unknown},
		Killed: []report.Process{}, Survivors: []report.Process{},
	}
}
