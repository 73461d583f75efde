package main

import (
	"cmp"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

var errUnread = errors.New("nobody read it in time")

// lastMoment is when cgrun stops waiting for a reader that takes nothing. It is
// zero for a run that ended by itself and has no deadline.
func (l *launch) lastMoment(result *runner.Result) time.Time {
	s := &l.Spec
	switch {
	case result.StartedAt.IsZero():
		return time.Time{}
	case slices.Contains([]report.Outcome{report.IdleTimeout, report.CPULimit, report.OutputLimit}, result.Outcome):
		return time.Now().Add(noticeWait)
	case s.OuterTimeout > 0:
		return result.StartedAt.Add(s.OuterTimeout - lastWait)
	case s.Timeout > 0:
		return result.StartedAt.Add(s.Timeout + max(cmp.Or(s.Grace, runner.DefaultGrace), 0))
	}
	return time.Time{}
}

// deliver prints the report or the captured text. A slow reader, such as a
// pager, is waited for until the deadline or a signal to stop, and from then on
// for as long as it keeps reading. cgrun's own work never counts against it.
func (l *launch) deliver(r *report.Report, deadline time.Time) error {
	if !l.JSON && l.Spec.Stdout != nil {
		return nil
	}
	var waiting readerWatch
	done := make(chan error, 1)
	go func() {
		if stdout := waiting.on(os.Stdout); l.JSON {
			done <- printJSON(stdout, r)
		} else {
			done <- printCaptured(stdout, waiting.on(os.Stderr), r)
		}
	}()
	patience := noticeWait
	if l.Spec.OuterTimeout > 0 {
		patience = lastWait
	}
	var check <-chan time.Time
	if !deadline.IsZero() {
		check = time.After(time.Until(deadline))
	}
	for terminated := l.job.Terminated(); ; {
		select {
		case err := <-done:
			return err
		case <-check:
			stalled := waiting.stalled()
			if stalled >= patience {
				return errUnread
			}
			check = time.After(patience - stalled)
		case <-terminated:
			terminated, check = nil, time.After(0)
		case <-l.job.Interrupted():
			patience, check = lastWait, time.After(0)
		}
	}
}

// A readerWatch knows how long the current write has waited for its reader.
type readerWatch struct{ since atomic.Pointer[time.Time] }

func (w *readerWatch) stalled() time.Duration {
	if since := w.since.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}

// on watches the writes to file, unless it is a regular one, which has no reader.
func (w *readerWatch) on(file *os.File) io.Writer {
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		return file
	}
	return watchedFile{file, w}
}

type watchedFile struct {
	file  *os.File
	watch *readerWatch
}

func (f watchedFile) Write(p []byte) (written int, err error) {
	defer f.watch.since.Store(nil)
	for chunk := range slices.Chunk(p, 16<<10) {
		f.watch.since.Store(new(time.Now()))
		n, err := f.file.Write(chunk)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

func printCaptured(stdout, stderr io.Writer, r *report.Report) error {
	all := []report.Streams{r.Streams}
	for _, sidecar := range r.Sidecars {
		all = append(all, sidecar.Streams)
	}
	var first error
	for _, streams := range all {
		first = cmp.Or(first, printText(stdout, streams.Stdout), printText(stderr, streams.Stderr))
	}
	return first
}

// printText copies in pieces, so that a large text is not held twice.
func printText(w io.Writer, output *report.Output) error {
	_, err := io.Copy(w, struct{ io.Reader }{strings.NewReader(output.String())})
	return err
}
