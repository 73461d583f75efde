package budget

import (
	"sync"

	"github.com/cgrun/cgrun/pkg/report"
)

// Stop is the request to end a run early. Any goroutine may make it, at any time,
// and the first reason counts.
type Stop struct {
	deadline  *Deadline
	requested chan struct{}

	mu      sync.Mutex
	reason  report.Outcome
	forward func(report.Outcome)
}

// NewStop returns a request that has not been made. Making it shortens deadline.
func NewStop(deadline *Deadline) *Stop {
	return &Stop{deadline: deadline, requested: make(chan struct{})}
}

// Request asks for the teardown, with reason as the run's outcome. It does not wait.
func (s *Stop) Request(reason report.Outcome) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reason != "" {
		return
	}
	s.reason = reason
	close(s.requested)
	s.deadline.stopRequested()
	if s.forward != nil {
		s.forward(reason)
	}
}

// Requested is closed by the first Request.
func (s *Stop) Requested() <-chan struct{} { return s.requested }

// ForwardTo passes the request to forward, which must not block: at once if it has
// been made, and otherwise when it is. A nil forward ends that.
func (s *Stop) ForwardTo(forward func(report.Outcome)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.forward = forward; forward != nil && s.reason != "" {
		forward(s.reason)
	}
}
