package supervisor

import (
	"context"
	"slices"
	"time"

	"github.com/cgrun/cgrun/internal/channel"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/run/teardown"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// A run has two kinds of sidecar. One without a name is a further command of the plan, which
// shares the main command's streams. One with a name is a step, which the controller starts
// and stops while the supervisor waits for it.

func (s *supervisor) hasNamedSidecars() bool { return s.plan.NamedSidecars > 0 }

func (s *supervisor) hasSidecars() bool { return s.hasNamedSidecars() || len(s.plan.Commands) > 1 }

// awaitSidecars forks steps while the commands stay at their gates, until the controller says
// that the named sidecars are ready, or the run is to stop.
func (s *supervisor) awaitSidecars() {
	s.launcher.holdGates()
	s.beginServing()
	defer func() { _ = s.tell(protocol.Event{SidecarsAwaited: true}) }()
	for overdue := time.After(s.plan.SidecarWait); ; {
		select {
		case <-s.reaper.Wake():
			_, _ = s.reaper.Reap() // The teardown reaps again, and reports a failure.
		case <-overdue:
			s.cancel(stopReason(report.Stopped))
		case <-s.ctx.Done():
			return
		case <-s.sidecarsReady:
			return
		}
	}
}

// stopInOrder stops the main command and the steps, and then each sidecar, the last one first.
// It returns what is left of policy for the teardown of the whole tree.
//
// The sidecars get a grace of their own. If the command has used up its grace, theirs is taken
// from the first half of KillWait, so the order never makes a run last longer.
func (s *supervisor) stopInOrder(policy teardown.Policy, final *protocol.Final, running map[int]bool) teardown.Policy {
	commandBy := time.Now().Add(policy.Grace)
	sidecarsBy, allBy := commandBy.Add(min(policy.Grace, policy.KillWait/2)), commandBy.Add(policy.KillWait)
	if s.scope != nil {
		_ = s.scope.Payload.Thaw() // If that fails, the processes are killed without an answer.
	}
	main := s.tree.Part(0, s.leaf(0))
	main.Stop(teardown.Policy{Signals: policy.Signals, Grace: policy.Grace, KillWait: policy.KillWait / 8})
	main.CountAsLeftovers()
	if s.tree.StepsEnded != nil {
		s.awaitUntil(commandBy.Add(policy.KillWait/8), s.tree.StepsEnded)
	}

	if own := time.Now().Add(policy.Grace); own.Before(sidecarsBy) {
		sidecarsBy = own
	}
	var unnamed []teardown.Part
	for i := len(s.plan.Commands) - 1; i > 0; i-- {
		if _, ended := s.launcher.status(i); ended && running[i] {
			final.EndedEarly = append(final.EndedEarly, i)
		}
		part := s.tree.Part(i, s.leaf(i))
		if unnamed = append(unnamed, part); policy.Grace > 0 {
			part.Ask(policy.Signals, time.Until(sidecarsBy)/time.Duration(i+s.plan.NamedSidecars))
		}
	}
	if stepsEnded := s.tree.StepsEnded; stepsEnded != nil && s.hasNamedSidecars() {
		_ = s.tell(protocol.Event{StopSidecars: new(max(time.Until(sidecarsBy), 0))})
		s.tree.StepsEnded = func() bool {
			return stepsEnded() && (s.steps.sidecarsEnded.Load() || channel.IsClosed(s.controllerLost))
		}
	}
	for _, part := range slices.Backward(unnamed) {
		part.Stop(teardown.Policy{Grace: time.Until(sidecarsBy)})
	}
	policy.Grace = max(time.Until(sidecarsBy), 0)
	policy.KillWait = max(min(policy.KillWait, time.Until(allBy)-policy.Grace), 0)
	return policy
}

func (s *supervisor) awaitUntil(deadline time.Time, done func() bool) {
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	s.tree.Await(ctx, done, func() bool { return true })
}

// leaf returns the cgroup of command i, or nil if the layer is waived.
func (s *supervisor) leaf(i int) *scope.Cgroup {
	if s.scope == nil {
		return nil
	}
	return s.leaves[i]
}
