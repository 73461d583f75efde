package reap

import (
	"os"
	"os/signal"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// restFactor is how much longer than a search the rest after it is.
	restFactor = 2
	// longestRest also covers a search in which this process was stopped.
	longestRest = 100 * time.Millisecond
)

// An alarm passes SIGCHLD on. A search for a zombie takes time in proportion to
// the living children, so one for each death would be quadratic. The alarm
// therefore rests in proportion to the searches, which bounds their share of the
// time. With few children a rest is over before a signal could arrive.
type alarm struct {
	signals chan os.Signal
	wake    chan struct{}
	stop    func()

	mu        sync.Mutex
	restUntil time.Time
}

func newAlarm() *alarm {
	a := &alarm{signals: make(chan os.Signal, 1), wake: make(chan struct{}, 1)}
	signal.Notify(a.signals, unix.SIGCHLD)
	a.stop = sync.OnceFunc(func() {
		signal.Stop(a.signals)
		close(a.signals)
	})
	go func() {
		for range a.signals {
			a.mu.Lock()
			rest := time.Until(a.restUntil)
			a.mu.Unlock()
			time.Sleep(rest)
			a.ring()
		}
	}()
	return a
}

func (a *alarm) ring() {
	select {
	case a.wake <- struct{}{}:
	default:
	}
}

// searchedSince lengthens the rest, and returns how long the search took.
func (a *alarm) searchedSince(start time.Time) time.Duration {
	now := time.Now()
	took := now.Sub(start)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.restUntil = now.Add(min(max(a.restUntil.Sub(now), 0)+restFactor*took, longestRest))
	return took
}
