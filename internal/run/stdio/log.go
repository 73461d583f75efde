package stdio

import (
	"fmt"
	"io"
	"sync/atomic"
)

// outputLog is the caller's copy of all the output.
type outputLog struct {
	to io.Writer
	// failure is set by the first write that fails. No write follows it, so that the
	// log has no hole in its middle.
	failure atomic.Pointer[error]
}

// write must be called by one goroutine at a time.
func (l *outputLog) write(data []byte) {
	if l.failure.Load() != nil {
		return
	}
	if _, err := l.to.Write(data); err != nil {
		l.failure.Store(new(fmt.Errorf("the log is incomplete: %w", err)))
	}
}
