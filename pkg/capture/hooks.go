package capture

import (
	"fmt"
	"sync"
)

// Hooks calls a caller's functions one at a time, across any number of relays,
// and drops one that panics. The zero value is ready for use.
type Hooks struct {
	once sync.Once
	turn chan struct{} // holds a token while a hook runs

	mu      sync.Mutex
	dropped map[string]bool
	panics  []error
	over    chan struct{}
}

func (h *Hooks) init() {
	h.once.Do(func() {
		h.turn, h.over, h.dropped = make(chan struct{}, 1), make(chan struct{}), map[string]bool{}
	})
}

// Call waits until no other hook is running and calls hook, unless one of the
// same name has panicked or [Hooks.Close] comes first.
func (h *Hooks) Call(name string, hook func()) {
	h.init()
	select {
	case h.turn <- struct{}{}:
		defer func() { <-h.turn }()
	case <-h.over:
		return
	}
	h.mu.Lock()
	skip := h.dropped[name] || closed(h.over)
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

// Close lets no further hook begin, and returns an error for each that
// panicked. It does not wait for one that is running.
func (h *Hooks) Close() []error {
	h.init()
	h.mu.Lock()
	defer h.mu.Unlock()
	if !closed(h.over) {
		close(h.over)
	}
	return h.panics
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
