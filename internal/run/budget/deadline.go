package budget

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cgrun/cgrun/internal/config/units"
)

const (
	// launchTime bounds a launch. It is systemd's own default for a call to its manager.
	launchTime = 25 * time.Second
	// stoppedLaunchTime is what a launch has left once a stop is asked for.
	stoppedLaunchTime = 3 * time.Second
)

// A bound is a time to return by, and an earlier time at which to stop waiting for
// the supervisor. The zero value is no bound.
type bound struct{ force, end time.Time }

// boundIn returns a bound that ends in d, or none if d is zero. The command may use
// the first part of d, up to timeout, and the supervisor gets at least half of the rest.
func boundIn(d, timeout time.Duration) bound {
	if d <= 0 {
		return bound{}
	}
	end := time.Now().Add(d)
	return bound{force: end.Add(-min(ForceTime, max(d-timeout, 0)/2)), end: end}
}

func (b bound) earlier(other bound) bound {
	if b.end.IsZero() || !other.end.IsZero() && other.end.Before(b.end) {
		return other
	}
	return b
}

func (b bound) later(by time.Duration) bound {
	if b.end.IsZero() {
		return b
	}
	return bound{b.force.Add(by), b.end.Add(by)}
}

// Deadline is the time by which the controller returns, even if the supervisor
// hangs. Its methods are safe for concurrent use.
type Deadline struct {
	// Limits must not be changed.
	Limits

	mu                    sync.Mutex
	startedAt, releasedAt time.Time
	// timeout is Timeout, until MoveTimeout changes it.
	timeout time.Duration
	// ending is set once a stop has been asked for, or the teardown has begun.
	ending bool
	// launch holds until the command is released. Only MoveTimeout and Exempt can put outer off.
	launch, outer bound
	onChange      func(force time.Time)
}

// NewDeadline starts the clock of a run that is about to be launched.
func NewDeadline(limits Limits) *Deadline {
	return &Deadline{
		Limits: limits, startedAt: time.Now(), timeout: limits.Timeout,
		launch: boundIn(launchTime, 0).earlier(boundIn(limits.WallTime(), limits.Timeout)),
		outer:  boundIn(limits.OuterTimeout, limits.Timeout),
	}
}

func (d *Deadline) current() bound {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.launch.earlier(d.outer)
}

func (d *Deadline) change(edit func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	edit()
	if d.onChange != nil {
		d.onChange(d.launch.earlier(d.outer).force)
	}
}

// ForceAt is when to stop waiting for the supervisor. It is zero for never.
func (d *Deadline) ForceAt() time.Time { return d.current().force }

// OnChange calls notify with ForceAt, now and whenever that may have changed, and
// never twice at once. A nil notify ends the calls.
func (d *Deadline) OnChange(notify func(force time.Time)) { d.change(func() { d.onChange = notify }) }

// Released ends the launch's bound, and starts the command's Timeout.
func (d *Deadline) Released() {
	d.change(func() {
		d.releasedAt, d.launch = time.Now(), bound{}
		if d.OuterTimeout == 0 {
			d.outer = d.outer.earlier(boundIn(d.WallTime(), 0))
		}
	})
}

// MoveTimeout replaces the command's Timeout, which still counts from its release, and
// returns when that ends. It reports false if the old one is exhausted or the run is ending.
func (d *Deadline) MoveTimeout(timeout time.Duration) (ends time.Time, moved bool) {
	d.change(func() {
		if d.ending || d.timeout > 0 && time.Since(d.releasedAt) >= d.timeout {
			return
		}
		if d.timeout, moved = timeout, true; timeout > 0 {
			ends = d.releasedAt.Add(timeout)
		}
		switch {
		case d.OuterTimeout > 0:
		case timeout == 0:
			d.outer = bound{}
		default:
			d.outer = boundIn(max(time.Until(ends), 0)+d.TeardownTime(), 0)
		}
	})
	return ends, moved
}

// TeardownBegan leaves the run no more than its TeardownTime.
func (d *Deadline) TeardownBegan() {
	d.change(func() { d.outer, d.ending = d.outer.earlier(boundIn(d.TeardownTime(), 0)), true })
}

// stopRequested is TeardownBegan, and also cuts short a launch that hangs.
func (d *Deadline) stopRequested() {
	d.change(func() {
		d.outer, d.ending = d.outer.earlier(boundIn(d.TeardownTime(), 0)), true
		if !d.launch.end.IsZero() {
			d.launch = d.launch.earlier(boundIn(stoppedLaunchTime+ForceTime, 0))
		}
	})
}

// Allow returns as much of wait as the deadline leaves. It always leaves a Moment,
// because a controller that was suspended past its deadline must still look.
func (d *Deadline) Allow(wait time.Duration) time.Duration {
	if end := d.current().end; !end.IsZero() {
		return min(wait, max(time.Until(end)-2*Moment, Moment))
	}
	return wait
}

// Within returns a context that ends after as much of wait as the deadline leaves.
func (d *Deadline) Within(wait time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), d.Allow(wait))
}

// CommandTimeLeft is how much longer the command could have run, had it not ended.
func (d *Deadline) CommandTimeLeft() time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	left := units.Forever
	if d.timeout > 0 {
		left = time.Until(d.releasedAt.Add(d.timeout))
	}
	if d.OuterTimeout > 0 {
		left = min(left, time.Until(d.startedAt.Add(d.OuterTimeout-ForceTime)))
	}
	return left
}

// StoreBy is when to give up on storing the report and removing scratch. If a slow
// reader or a suspension took the controller past its deadline, or it has none,
// that is a TeardownTime from now.
func (d *Deadline) StoreBy() time.Time {
	if time.Now().Before(d.current().end) {
		return time.Now().Add(d.Allow(units.Forever))
	}
	return time.Now().Add(d.TeardownTime())
}

// Exempt calls work, and puts the deadline off by the time that it took. Only an
// OuterTimeout that the caller chose stays where it is, and ends work's context.
func (d *Deadline) Exempt(work func(context.Context)) {
	ctx, began := context.Background(), time.Now()
	if d.OuterTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, d.startedAt.Add(d.OuterTimeout-ForceTime/2), errors.New("the outer timeout has passed"))
		defer cancel()
	}
	work(ctx)
	d.change(func() {
		if d.launch = d.launch.later(time.Since(began)); d.OuterTimeout == 0 {
			d.outer = d.outer.later(time.Since(began))
		}
	})
}
