package stdio

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/run/budget"
)

// hooks calls a caller's functions one at a time, across any number of relays,
// and drops one that panics.
type hooks struct {
	turn chan struct{} // holds a token while a hook runs
	over chan struct{}
	// pending counts the chunks that are with a hook, or wait for their turn.
	pending atomic.Int32

	mu      sync.Mutex
	closed  bool
	dropped map[string]bool
	panics  []error
}

func newHooks() *hooks {
	return &hooks{turn: make(chan struct{}, 1), over: make(chan struct{}), dropped: map[string]bool{}}
}

// call waits until no other hook is running and calls hook, unless one of the
// same name has panicked or close comes first.
func (h *hooks) call(name string, hook func()) {
	select {
	case h.turn <- struct{}{}:
		defer func() { <-h.turn }()
	case <-h.over:
		return
	}
	h.mu.Lock()
	skip := h.dropped[name] || h.closed
	h.mu.Unlock()
	if skip {
		return
	}
	defer func() {
		if cause := recover(); cause != nil {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.dropped[name] = true
			h.panics = append(h.panics, fmt.Errorf("%s panicked and was dropped: %v", name, cause))
		}
	}()
	hook()
}

// close lets no further hook begin, and returns an error for each that
// panicked. It does not wait for one that is running.
func (h *hooks) close() []error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.closed {
		h.closed = true
		close(h.over)
	}
	return h.panics
}

// hookFor returns what to call with each chunk of one of command i's streams, or nil
// if the caller has no hook for it.
func (s *Set) hookFor(i int, stderr bool) func([]byte) {
	onActivity, onChunk := s.options.OnActivity, s.options.OnChunk
	if i != 0 {
		onActivity = nil
	}
	if onActivity == nil && onChunk == nil && s.options.Log == nil {
		return nil
	}
	return func(data []byte) {
		s.hooks.pending.Add(1)
		defer s.hooks.pending.Add(-1)
		if s.options.Log != nil {
			s.hooks.call("Log", func() { s.log.write(data) })
		}
		if onActivity != nil {
			s.hooks.call("OnActivity", onActivity)
		}
		if onChunk != nil {
			s.hooks.call("OnChunk", func() { onChunk(Chunk{Command: i, Stderr: stderr, Data: data}) })
		}
	}
}

// giveUpOnBlockedHook abandons the rest of the output if a hook is still busy after
// the idle timeout or the teardown's time, but not before notBefore. A slow reader
// gets longer, because the bare command would have waited for it too.
func (s *Set) giveUpOnBlockedHook(ctx context.Context, giveUp func(), notBefore time.Time) {
	patience := min(cmp.Or(s.deadline.IdleTimeout, units.Forever), s.deadline.TeardownTime())
	for wait := max(s.deadline.Allow(patience), time.Until(notBefore)); ; wait = max(patience, budget.Moment) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		if s.hooks.pending.Load() > 0 {
			giveUp()
		}
	}
}
