package sidecar

import (
	"bytes"
	"strings"
	"sync"
)

const (
	// keptBytes is how much of the latest output is kept. It is more than maxLine.
	keptBytes = 2048
	keptLines = 10
)

// watchedOutput looks for a text in a sidecar's output, and keeps its end.
type watchedOutput struct {
	wanted []byte

	mu    sync.Mutex
	tail  []byte
	found bool
}

func newWatchedOutput(wanted string) *watchedOutput { return &watchedOutput{wanted: []byte(wanted)} }

func (w *watchedOutput) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tail = append(w.tail, p...)
	w.found = w.found || bytes.Contains(w.tail, w.wanted)
	w.tail = append(w.tail[:0], w.tail[max(len(w.tail)-keptBytes, 0):]...)
	return len(p), nil
}

func (w *watchedOutput) hasWanted() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.found
}

// lastLines leaves out empty lines.
func (w *watchedOutput) lastLines() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	lines := strings.FieldsFunc(string(w.tail), func(r rune) bool { return r == '\n' || r == '\r' })
	return lines[max(len(lines)-keptLines, 0):]
}
