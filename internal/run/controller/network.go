package controller

import (
	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/internal/run/events"
	"github.com/cgrun/cgrun/internal/sandbox"
	"github.com/cgrun/cgrun/internal/sandbox/network"
	"github.com/cgrun/cgrun/pkg/report"
)

// startGateway must come after the scope is made. For that the controller may have to move
// to another cgroup, and leave no process behind in its first.
func (s *sandboxSide) startGateway(id string, orphans *orphanReaper) error {
	if s == nil {
		return nil
	}
	pid, err := s.outside.StartGateway(id)
	if pid != 0 {
		orphans.spare(pid)
	}
	return err
}

// stopGateway returns the evidence that the gateway is gone, or nil if there was none.
func (s *sandboxSide) stopGateway(deadline *budget.Deadline) *report.Layer {
	if s == nil {
		return nil
	}
	return s.outside.StopGateway(deadline.Allow(sandbox.GatewayWait))
}

// announceDenials makes an event of each denial, from the first on.
func (s *sandboxSide) announceDenials(log *events.Log) {
	if s != nil {
		s.outside.Network().WatchDenials(func(d report.Denial) {
			log.Add(report.Event{Kind: report.ConnectionDenied, Host: d.Host, MissingRule: d.MissingRule, Count: int64(d.Count)})
		})
	}
}

// currentNetwork is nil without a sandbox.
func (s *sandboxSide) currentNetwork() *report.Network {
	if s == nil {
		return nil
	}
	s.outside.Network().Refresh()
	return new(s.outside.Network().Report())
}

// planHosts checks a change of the allowed hosts, and returns the function that makes it and
// gives the new list.
func (s *sandboxSide) planHosts(allow, deny []string) (func() ([]string, error), error) {
	if s == nil {
		return nil, network.NoGateway(len(allow) > 0)
	}
	bridge := s.outside.Network()
	rules, err := bridge.PlanUpdate(allow, deny)
	return func() ([]string, error) { return rules.Strings(), bridge.SetRules(rules) }, err
}
