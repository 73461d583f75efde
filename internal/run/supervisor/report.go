package supervisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/run/record"
	"github.com/cgrun/cgrun/internal/run/teardown"
	"github.com/cgrun/cgrun/pkg/report"
)

// ackTimeout bounds the wait for a controller that may be suspended.
const ackTimeout = 2 * time.Second

// refuse ends a launch in which nothing has run, and tells the controller why.
func (s *supervisor) refuse(cause error) error {
	_ = s.owner.Close()
	if s.launcher != nil {
		s.tree.Stop(context.Background(), teardown.Policy{KillWait: time.Second})
	}
	refusal := fault.Explain(cause)
	_ = s.tell(protocol.Event{Refused: refusal})
	return s.storeUnlessAcknowledged(func(r *report.Report) { r.Outcome, r.Error = report.Refused, refusal })
}

// deliver sends the controller the final account.
func (s *supervisor) deliver(final *protocol.Final) error {
	// Whoever sees the scope go may start the next run of that name at once.
	s.destination.ReleaseUnit()
	_ = s.tell(protocol.Event{Final: final})
	return s.storeUnlessAcknowledged(final.Into)
}

// storeUnlessAcknowledged waits for the controller to say that it will store the report.
// Otherwise it removes the scope and stores the report itself, as conclude completes it.
func (s *supervisor) storeUnlessAcknowledged(conclude func(*report.Report)) error {
	lost := false
	select {
	case <-s.acked:
		return nil
	case <-s.controllerLost:
		lost = true
	case <-time.After(ackTimeout):
	}
	r := new(report.Report)
	if err := json.Unmarshal(s.plan.Report, r); err != nil {
		return fmt.Errorf("read the plan's report: %w", err)
	}
	s.ready.Into(r)
	conclude(r)
	// systemd removes a scope by itself, once this process has left.
	if s.scope != nil && s.plan.Enrol == nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		if err := errors.Join(s.scope.Leave(), s.scope.Remove(ctx)); err != nil {
			r.Warnings = append(r.Warnings, err.Error())
		}
	}
	observed := record.Observations{Report: r, Supervised: true, ControllerLost: lost, Provisional: !lost}
	if s.plan.Sandbox != nil {
		observed.Sandbox = &s.plan.Sandbox.Plan
	}
	_ = s.destination.Store(observed, time.Now().Add(record.UnattendedTime))
	if lost {
		_, _ = unix.Write(protocol.LifelineFD, []byte{1})
	}
	return nil
}
