package supervisor

import (
	"time"

	"github.com/cgrun/cgrun/internal/run/protocol"
)

// A timeout is the inner deadline. After startTimeout, only one goroutine uses it.
type timeout struct {
	began  time.Time
	expire func()
	// timer is nil while there is no limit.
	timer *time.Timer
}

func startTimeout(limit time.Duration, expire func()) *timeout {
	t := &timeout{began: time.Now(), expire: expire}
	t.set(limit)
	return t
}

// set changes the limit, where zero is none. It reports false if the old one has expired.
func (t *timeout) set(limit time.Duration) bool {
	if t.timer != nil && !t.timer.Stop() {
		return false
	}
	if t.timer = nil; limit > 0 {
		t.timer = time.AfterFunc(time.Until(t.began.Add(limit)), t.expire)
	}
	return true
}

// takeUpdate reports whether the update came while the run could still follow it.
func (s *supervisor) takeUpdate(update *protocol.Update) bool {
	s.update.Store(update)
	t := s.timeout.Load()
	return t != nil && s.ctx.Err() == nil && (update.Timeout == nil || t.set(*update.Timeout))
}
