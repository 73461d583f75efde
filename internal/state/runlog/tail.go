package runlog

import (
	"bytes"
	"io"
)

// CopyLastLines is the first CopyTo, but leaves out all except that many lines at the end.
// A last line without its newline counts as one.
func (r *Reader) CopyLastLines(w io.Writer, lines int) error {
	end := lastLines{count: lines}
	if err := r.CopyTo(&end); err != nil {
		return err
	}
	_, err := w.Write(end.trimmed())
	return err
}

// lastLines keeps the last lines that are written to it.
type lastLines struct {
	count int
	text  []byte
	// trimAt doubles with what is kept, so that each byte is searched only a few times.
	trimAt int
}

func (l *lastLines) Write(p []byte) (int, error) {
	if l.text = append(l.text, p...); len(l.text) > l.trimAt {
		l.text = l.text[:copy(l.text, l.trimmed())]
		l.trimAt = 2 * len(l.text)
	}
	return len(p), nil
}

func (l *lastLines) trimmed() []byte {
	start := len(l.text)
	for left := l.count; left > 0 && start > 0; left-- {
		start = bytes.LastIndexByte(l.text[:start-1], '\n') + 1
	}
	return l.text[start:]
}
