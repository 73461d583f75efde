package runner

import (
	"sync"
	"time"

	"github.com/cgrun/cgrun/internal/config/units"
)

const (
	// launchTimeout is systemd's own default for a call to its manager.
	launchTimeout = 25 * time.Second
	// stoppedLaunch is what a launch has left once a stop is asked for.
	stoppedLaunch = 3 * time.Second
	// outerSlack is what the outer deadline adds to the teardown's waits.
	outerSlack = 2 * time.Second
	// forceTime is how long before the outer deadline the controller gives up
	// on the supervisor.
	forceTime = time.Second
	// moment is enough for a step that has nothing to wait for.
	moment = 100 * time.Millisecond
)

// teardownTime is how long a teardown may take before the controller returns.
func (s *Spec) teardownTime() time.Duration { return s.ExitGrace + s.Grace + s.KillWait + outerSlack }

// outerTimeout is zero if the run has no limit on its wall time.
func (s *Spec) outerTimeout() time.Duration {
	if s.OuterTimeout > 0 || s.Timeout == 0 {
		return s.OuterTimeout
	}
	return s.Timeout + s.teardownTime()
}

// A bound is a time to return by, and an earlier one to start forcing.
type bound struct{ force, end time.Time }

// boundIn returns no bound for a duration of zero. Forcing never begins in the
// first half of the time that is left after timeout, the command's own.
func boundIn(d, timeout time.Duration) bound {
	if d <= 0 {
		return bound{}
	}
	end := time.Now().Add(d)
	return bound{force: end.Add(-min(forceTime, max(d-timeout, 0)/2)), end: end}
}

func (b bound) earlier(other bound) bound {
	if b.end.IsZero() || !other.end.IsZero() && other.end.Before(b.end) {
		return other
	}
	return b
}

// clock is the controller's outer deadline.
type clock struct {
	mu sync.Mutex
	// launch holds until the command is released; outer only ever comes nearer.
	launch, outer bound
	// interrupt, if set, is told each new time to start forcing.
	interrupt func(time.Time)
}

func (c *clock) current() bound {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.launch.earlier(c.outer)
}

func (c *clock) change(edit func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	edit()
	if c.interrupt != nil {
		c.interrupt(c.launch.earlier(c.outer).force)
	}
}

// shorten brings the deadline to within d from now. It never extends it.
func (c *clock) shorten(d time.Duration) {
	c.change(func() { c.outer = c.outer.earlier(boundIn(d, 0)) })
}

// stop is shorten for a request to stop, which also ends a launch that hangs.
func (c *clock) stop(teardown time.Duration) {
	c.change(func() {
		c.outer = c.outer.earlier(boundIn(teardown, 0))
		if !c.launch.end.IsZero() {
			c.launch = c.launch.earlier(boundIn(stoppedLaunch+forceTime, 0))
		}
	})
}

// allow returns as much of d as the deadline leaves. A controller that was
// suspended past it still needs a moment to look.
func (c *clock) allow(d time.Duration) time.Duration {
	if end := c.current().end; !end.IsZero() {
		return min(d, max(time.Until(end)-2*moment, moment))
	}
	return d
}

// lastMoment is when to give up on storing the report and removing scratch. If
// a slow reader or a suspension took the controller past the deadline, or there
// is none, that is d from now.
func (c *clock) lastMoment(d time.Duration) time.Time {
	if time.Now().Before(c.current().end) {
		d = c.allow(units.Forever)
	}
	return time.Now().Add(d)
}
