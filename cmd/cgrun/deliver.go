package main

import (
	"cmp"
	"errors"
	"io"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/jsonout"
	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

var (
	errUnread  = errors.New("nobody read it in time")
	errTooLate = errors.New("the outer deadline came first")
)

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
		return result.StartedAt.Add(s.Timeout + waitOrDefault(s.Grace, runner.DefaultGrace))
	}
	return time.Time{}
}

// outerDeadline is when cgrun must have returned, or zero if there is no such
// time. It always leaves a moment in which to print something.
func (l *launch) outerDeadline(result *runner.Result) time.Time {
	limits := l.timeLimits()
	if limits.WallTime() == 0 || result.StartedAt.IsZero() {
		return time.Time{}
	}
	left := time.Until(result.StartedAt.Add(limits.WallTime()))
	if left < -budget.ForceTime {
		// Only a cgrun that was suspended is this late. To hurry now would lose
		// output, and the deadline would be missed all the same.
		left = limits.TeardownTime()
	}
	return time.Now().Add(max(left, lastWait))
}

func (l *launch) timeLimits() budget.Limits {
	s := &l.Spec
	return budget.Limits{
		Timeout: s.Timeout, OuterTimeout: s.OuterTimeout, ExitGrace: waitOrDefault(s.ExitGrace, runner.DefaultExitGrace),
		Grace: waitOrDefault(s.Grace, runner.DefaultGrace), KillWait: waitOrDefault(s.KillWait, runner.DefaultKillWait),
	}
}

func waitOrDefault(wait, byDefault time.Duration) time.Duration {
	return max(cmp.Or(wait, byDefault), 0)
}

// printsAfterwards reports whether the report or captured text is printed once the run is over.
func (l *launch) printsAfterwards() bool { return l.JSON || l.Spec.Stdout == nil }

// deliver prints the report or the captured text. A slow reader, such as a pager,
// is waited for until lastMoment or a signal to stop. From then on it is waited
// for as long as it keeps reading, but not past the outer deadline.
func (l *launch) deliver(r *report.Report, lastMoment, outer time.Time) (err error) {
	if !l.printsAfterwards() {
		return nil
	}
	defer func() {
		// As during the run, it is no failure of the run's that a reader has left.
		if errors.Is(err, syscall.EPIPE) {
			l.printing.Done(nil, false)
		} else {
			l.printing.Done(err, errors.Is(err, errUnread) || errors.Is(err, errTooLate) || errors.Is(err, jsonout.ErrShortened))
		}
	}()
	var waiting readerWatch
	done := make(chan error, 1)
	go func() { done <- l.print(waiting.on(os.Stdout), waiting.on(os.Stderr), r, outer) }()
	patience := noticeWait
	if l.Spec.OuterTimeout > 0 {
		patience = lastWait
	}
	check, overdue := readyAt(lastMoment), readyAt(outer)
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
		case <-overdue:
			// By now little is left to print, so only a reader can still take long.
			if waiting.stalled() > 0 {
				return errUnread
			}
			overdue = time.After(lastWait / 10)
		case <-terminated:
			terminated, check = nil, time.After(0)
		case <-l.job.Interrupted():
			patience, check = lastWait, time.After(0)
		}
	}
}

// readyAt returns a channel that is ready at t, or never if t is zero.
func readyAt(t time.Time) <-chan time.Time {
	if t.IsZero() {
		return nil
	}
	return time.After(time.Until(t))
}

// print leaves out whatever captured text it cannot print by the outer deadline.
func (l *launch) print(stdout, stderr io.Writer, r *report.Report, outer time.Time) error {
	if !l.JSON {
		return printCaptured(stdout, stderr, r, outer)
	}
	if !outer.IsZero() {
		outer = outer.Add(-lastWait) // The end of the report must still follow.
	}
	return jsonout.WriteReport(stdout, r, outer)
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

func printCaptured(stdout, stderr io.Writer, r *report.Report, deadline time.Time) error {
	all := []report.Streams{r.Streams}
	for _, sidecar := range r.Sidecars {
		all = append(all, sidecar.Streams)
	}
	var first error
	for _, streams := range all {
		first = cmp.Or(first, printText(stdout, streams.Stdout.String(), deadline), printText(stderr, streams.Stderr.String(), deadline))
	}
	return first
}

// printText prints in pieces, so that a large text is not held twice. The first
// piece is printed even after the deadline.
func printText(w io.Writer, text string, deadline time.Time) error {
	piece := make([]byte, min(len(text), 64<<10))
	for text != "" {
		n := copy(piece, text)
		if _, err := w.Write(piece[:n]); err != nil {
			return err
		}
		if text = text[n:]; text != "" && !deadline.IsZero() && time.Now().After(deadline) {
			return errTooLate
		}
	}
	return nil
}
