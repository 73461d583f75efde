// Package events keeps the latest events of a live run, for any number of readers. A
// slow reader never holds up the run: it is told how many events it has missed.
package events

import (
	"sync"
	"time"

	"github.com/cgrun/cgrun/pkg/report"
)

// kept is how many events a log holds.
const kept = 1024

// Log is one run's events. Its methods are safe for concurrent use.
type Log struct {
	run string

	mu sync.Mutex
	// latest ends with event number total-1.
	latest []report.Event
	total  int64
	// grown is closed and replaced at each event, if a reader waits for that.
	grown chan struct{}
}

// New returns an empty log for the run with that id.
func New(run string) *Log { return &Log{run: run} }

// Add fills in the event's time and run, and appends it.
func (l *Log) Add(event report.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	event.Time, event.Run = time.Now(), l.run
	l.latest = append(l.latest[max(len(l.latest)-kept+1, 0):], event)
	l.total++
	if l.grown != nil {
		close(l.grown)
		l.grown = nil
	}
}

// Since returns the events from number from on, the number of the next one, and a channel
// that is closed when there is a next one. The first event is number 0.
func (l *Log) Since(from int64) (events []report.Event, next int64, grown <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	oldest := l.total - int64(len(l.latest))
	if from < oldest {
		events = append(events, report.Event{Time: l.latest[0].Time, Kind: report.EventsMissed, Run: l.run, Count: oldest - from})
		from = oldest
	}
	if l.grown == nil {
		l.grown = make(chan struct{})
	}
	return append(events, l.latest[from-oldest:]...), l.total, l.grown
}
