package capture

import (
	"slices"
	"sync"
	"time"
)

// An IdleClock measures how long a command has been silent. The relays that
// share it restart it at each output and pause it while a reader keeps them
// waiting. Its methods may be called from any goroutine, and do nothing on nil.
type IdleClock struct {
	timeout time.Duration
	expire  func()

	mu      sync.Mutex
	last    time.Time
	silent  time.Duration // silence counted before since
	since   time.Time
	pauses  int
	running bool
	timer   *time.Timer // nil unless armed
	// unseen holds each relay's test for output that it is about to read.
	unseen []func() bool
}

// NewIdleClock returns a clock that, once started, calls expire after timeout
// of silence, at most once. With a timeout of zero it only records activity.
func NewIdleClock(timeout time.Duration, expire func()) *IdleClock {
	return &IdleClock{timeout: timeout, expire: expire}
}

func (c *IdleClock) update(change func()) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if c.counting() {
		c.silent += now.Sub(c.since)
	}
	c.since = now
	change()
	// Output never moves the timer: it goes off early and is armed again.
	if c.timer == nil && c.timeout > 0 && c.counting() {
		c.timer = time.AfterFunc(c.timeout-c.silent, c.check)
	}
}

func (c *IdleClock) counting() bool { return c.running && c.pauses == 0 }

// Start begins to count silence.
func (c *IdleClock) Start() { c.update(func() { c.running = true }) }

// Stop ends the count.
func (c *IdleClock) Stop() {
	c.update(func() {
		c.running = false
		if c.timer != nil {
			c.timer.Stop()
			c.timer = nil
		}
	})
}

// Pause holds the count until a matching [IdleClock.Resume]. Pauses nest.
func (c *IdleClock) Pause() { c.update(func() { c.pauses++ }) }

// Resume undoes one [IdleClock.Pause]. The count goes on from where it was.
func (c *IdleClock) Resume() { c.update(func() { c.pauses-- }) }

// LastActivity returns when output was last seen, or zero if there was none.
func (c *IdleClock) LastActivity() (last time.Time) {
	c.update(func() { last = c.last })
	return last
}

func (c *IdleClock) touch() { c.update(func() { c.last, c.silent = c.since, 0 }) }

func (c *IdleClock) addUnreadCheck(unseen func() bool) {
	c.update(func() { c.unseen = append(c.unseen, unseen) })
}

func (c *IdleClock) check() {
	// After this process was stopped or starved, the timer can run before the
	// relay that has output waiting.
	var relays []func() bool
	c.update(func() { relays = c.unseen })
	waiting := slices.ContainsFunc(relays, func(unseen func() bool) bool { return unseen() })

	expired := false
	c.update(func() {
		c.timer = nil
		if waiting {
			c.silent = 0
		}
		if expired = c.counting() && c.silent >= c.timeout; expired {
			c.running = false
		}
	})
	if expired {
		c.expire()
	}
}
