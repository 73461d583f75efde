package reap

import (
	"os"
	"os/signal"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// pauseFactor is the length of a pause, as a multiple of the search before it.
	pauseFactor = 2
	// longestPause bounds a pause. A search seems long if this process was stopped during it.
	longestPause = 100 * time.Millisecond
)

// A waker turns SIGCHLD into a tick on its wake channel, at a limited rate.
//
// A search for a zombie takes time in proportion to the number of living children, so
// one search for each death would take quadratic time. The waker therefore pauses after
// a search, for longer than the search took. With few children, the pause is over before
// the next signal could arrive.
type waker struct {
	signals chan os.Signal
	wake    chan struct{}
	stop    func()

	mu          sync.Mutex
	pausedUntil time.Time
}

func newWaker() *waker {
	w := &waker{signals: make(chan os.Signal, 1), wake: make(chan struct{}, 1)}
	signal.Notify(w.signals, unix.SIGCHLD)
	w.stop = sync.OnceFunc(func() {
		signal.Stop(w.signals)
		close(w.signals)
	})
	go func() {
		for range w.signals {
			w.mu.Lock()
			pause := time.Until(w.pausedUntil)
			w.mu.Unlock()
			time.Sleep(pause)
			w.wakeNow()
		}
	}()
	return w
}

func (w *waker) wakeNow() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// pauseAfterSearch lengthens the pause for a search that began at start, and returns how
// long that search took.
func (w *waker) pauseAfterSearch(start time.Time) time.Duration {
	now := time.Now()
	took := now.Sub(start)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pausedUntil = now.Add(min(max(w.pausedUntil.Sub(now), 0)+pauseFactor*took, longestPause))
	return took
}
