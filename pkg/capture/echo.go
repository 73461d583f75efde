package capture

import (
	"bytes"
	"sync"
)

// An echo tells a pty's echo of plain typing from the command's own output,
// with which it shares a stream.
type echo struct {
	mu  sync.Mutex
	due []byte
}

// expect notes keys that the pty is about to echo.
func (e *echo) expect(keys []byte) {
	const most = 8 << 10
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.due) < most {
		e.due = append(e.due, bytes.ReplaceAll(keys, []byte("\r"), []byte("\n"))...)
	}
}

// explains reports whether chunk is only echo, which on nil it never is. After
// anything else, what was due is forgotten.
func (e *echo) explains(chunk []byte) bool {
	if e == nil {
		return false
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.due) == 0 {
		return false
	}
	rest, ok := bytes.CutPrefix(e.due, bytes.ReplaceAll(chunk, []byte("\r"), nil))
	if e.due = rest; !ok {
		e.due = nil
	}
	return ok
}
