package controller

import (
	"io"
	"strconv"
	"sync"

	"github.com/cgrun/cgrun/internal/state/runlog"
	"github.com/cgrun/cgrun/pkg/report"
)

// keptStepLogs is how many logs of ended steps a run keeps.
const keptStepLogs = 64

// stepLogs makes the logs of a run's steps, and removes the oldest.
type stepLogs struct {
	// place has no directory if the run keeps no history.
	place report.History

	mu    sync.Mutex
	ended []*runlog.Writer
}

// open returns a writer that discards everything if no log can be made. A full disk must
// not stop a step.
func (l *stepLogs) open(number int) io.WriteCloser {
	log, _ := runlog.Create(l.place, strconv.Itoa(number), runlog.DefaultBytes)
	return stepLog{l, log}
}

type stepLog struct {
	all    *stepLogs
	writer *runlog.Writer
}

func (s stepLog) Write(p []byte) (int, error) {
	if s.writer == nil {
		return len(p), nil
	}
	return s.writer.Write(p)
}

func (s stepLog) Close() error {
	if s.writer == nil {
		return nil
	}
	s.all.mu.Lock()
	defer s.all.mu.Unlock()
	if s.all.ended = append(s.all.ended, s.writer); len(s.all.ended) > keptStepLogs {
		s.all.ended[0].Remove()
		s.all.ended = s.all.ended[1:]
	}
	return s.writer.Close()
}
