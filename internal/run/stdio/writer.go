package stdio

import (
	"io"
	"os"
	"reflect"
)

// sharedWriter gives a caller's writer one Write at a time, and begins none
// once the run is over.
type sharedWriter struct {
	to io.Writer
	// turn holds a token during a Write.
	turn     chan struct{}
	finished <-chan struct{}
}

// share wraps a writer so that all the streams that lead to it take turns. A file
// needs no wrapper.
func (s *Set) share(to io.Writer) io.Writer {
	if _, isFile := to.(*os.File); isFile || to == nil {
		return to
	}
	for _, shared := range s.writers {
		// Writers that cannot be compared may be the same one.
		if sameDestination(shared.to, to) || !isComparable(to) && !isComparable(shared.to) {
			return &sharedWriter{to: to, turn: shared.turn, finished: s.finished}
		}
	}
	shared := &sharedWriter{to: to, turn: make(chan struct{}, 1), finished: s.finished}
	s.writers = append(s.writers, shared)
	return shared
}

func (w *sharedWriter) Write(p []byte) (int, error) {
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn }()
	case <-w.finished:
	}
	select {
	case <-w.finished:
		return 0, io.ErrClosedPipe
	default:
		return w.to.Write(p)
	}
}

func isComparable(w io.Writer) bool { return reflect.ValueOf(w).Comparable() }

// sameDestination reports whether two writers are known to lead to one place.
func sameDestination(a, b io.Writer) bool {
	fileA, isFileA := a.(*os.File)
	fileB, isFileB := b.(*os.File)
	if !isFileA || !isFileB {
		return a != nil && isComparable(a) && a == b
	}
	if device := terminalDevice(fileA); device != 0 {
		return device == terminalDevice(fileB)
	}
	infoA, errA := fileA.Stat()
	infoB, errB := fileB.Stat()
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
