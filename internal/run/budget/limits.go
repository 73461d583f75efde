// Package budget keeps a run's time: its limits, the controller's outer deadline,
// the request to stop, and the watch on processor time.
//
// Every wait of the controller asks a [Deadline] how long it may take. Only the
// run's owner can put a deadline off, and not once it is exhausted, so no sequence of
// events can keep a run from returning.
package budget

import (
	"time"

	"github.com/cgrun/cgrun/pkg/report"
)

const (
	// ForceTime is how long before the outer deadline the controller gives up on
	// the supervisor, and ends the run itself.
	ForceTime = time.Second
	// Moment is enough for a step that has nothing to wait for.
	Moment = 100 * time.Millisecond
	// slack is what the outer deadline adds to the teardown's waits.
	slack = 2 * time.Second
)

// Limits are a run's times, with the defaults filled in.
type Limits struct {
	// A limit of zero is none.
	Timeout, IdleTimeout, CPUTime, OuterTimeout time.Duration
	// A wait of zero is none.
	ExitGrace, Grace, KillWait time.Duration
	// GraceChosen says that Grace is the caller's choice, not the default. Only then does
	// it bound the stop of a service, which is otherwise the manager's to bound.
	GraceChosen bool
}

// StopTime is the longest that it takes from the stop signal to the evidence.
func (l Limits) StopTime() time.Duration { return l.Grace + l.KillWait + slack }

// TeardownTime is the longest that it takes from the command's end to the return.
func (l Limits) TeardownTime() time.Duration { return l.ExitGrace + l.StopTime() }

// WallTime is the longest that the whole run takes, or zero if it has no limit.
func (l Limits) WallTime() time.Duration {
	if l.OuterTimeout > 0 || l.Timeout == 0 {
		return l.OuterTimeout
	}
	return l.Timeout + l.TeardownTime()
}

// Into puts the limits on time in a report's limits.
func (l Limits) Into(r *report.Limits) {
	seconds := func(limit time.Duration) *float64 {
		if limit <= 0 {
			return nil
		}
		return new(limit.Seconds())
	}
	r.TimeoutSeconds, r.IdleTimeoutSeconds, r.CPUTimeSeconds = seconds(l.Timeout), seconds(l.IdleTimeout), seconds(l.CPUTime)
}
