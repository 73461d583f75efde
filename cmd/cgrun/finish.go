package main

import (
	"cmp"
	"errors"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/text"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

const (
	// noticeWait is how long cgrun's own lines wait for a blocked stderr.
	noticeWait = time.Second
	// lastWait is what a write gets when the run has used up its time.
	lastWait = 250 * time.Millisecond
)

var errUnread = errors.New("nobody read it in time")

// finish prints what a run leaves to print, and returns its exitStatus.
func (l *launch) finish(result *runner.Result) error {
	status := result.ExitStatus()
	var lines []string
	switch {
	case l.verbose && result.Cleanup != nil:
		lines = summary(&result.Report)
	case l.quiet:
		lines = failures(&result.Report)
	default:
		lines = notices(&result.Report)
	}
	if l.spec.Strict && !l.quiet && result.Error == nil && result.Stdout == nil {
		lines = append(lines, "output withheld: --strict-output needs exit 0, no overflow and a clean verdict")
	}
	deadline := l.lastMoment(result)
	if err := l.deliver(&result.Report, deadline); err != nil {
		failure := statusRefused
		switch {
		case errors.Is(err, syscall.EPIPE):
			failure = 128 + int(syscall.SIGPIPE)
		case errors.Is(err, errUnread):
			failure = statusLimit
			fallthrough
		default:
			lines = append(lines, "cannot print the output: "+err.Error())
		}
		status = cmp.Or(status, failure)
	}
	patience := noticeWait
	if !deadline.IsZero() {
		patience = min(patience, max(time.Until(deadline), lastWait))
	}
	say(patience, lines...)
	return exitStatus(status)
}

// lastMoment is when printing must be over, within the outer deadline. It is
// zero for a run without one.
func (l *launch) lastMoment(result *runner.Result) time.Time {
	s := &l.spec
	switch {
	case result.StartedAt.IsZero():
		return time.Time{}
	case s.OuterTimeout > 0:
		return result.StartedAt.Add(s.OuterTimeout - lastWait)
	case s.Timeout > 0:
		return result.StartedAt.Add(s.Timeout + max(cmp.Or(s.Grace, runner.DefaultGrace), 0))
	}
	return time.Time{}
}

// deliver prints the report or the captured text. A slow reader, such as a
// pager, is waited for until the deadline or a signal to stop.
func (l *launch) deliver(r *report.Report, deadline time.Time) error {
	if !l.json && l.spec.Stdout != nil {
		return nil
	}
	done := make(chan error, 1)
	go func() {
		if l.json {
			done <- printJSON(os.Stdout, r)
		} else {
			done <- printCaptured(r)
		}
	}()
	var expired <-chan time.Time
	if !deadline.IsZero() {
		expired = time.After(max(time.Until(deadline), lastWait))
	}
	for terminated := l.terminated; ; {
		select {
		case err := <-done:
			return err
		case <-expired:
			return errUnread
		case <-terminated:
			terminated, expired = nil, time.After(noticeWait)
		case sig := <-l.signals:
			if !forLeader(sig) {
				expired = time.After(lastWait)
			}
		}
	}
}

func printCaptured(r *report.Report) error {
	all := []report.Streams{r.Streams}
	for _, sidecar := range r.Sidecars {
		all = append(all, sidecar.Streams)
	}
	var first error
	for _, streams := range all {
		first = cmp.Or(first, printText(os.Stdout, streams.Stdout), printText(os.Stderr, streams.Stderr))
	}
	return first
}

func printText(w io.Writer, output *report.Output) error {
	if output == nil || output.Text == "" {
		return nil
	}
	_, err := io.WriteString(w, output.Text)
	return err
}

// say prints cgrun's own lines on stderr, and gives up on a stderr that stays
// blocked. The write cannot be cancelled, so cgrun must be about to exit.
func say(patience time.Duration, lines ...string) {
	if len(lines) == 0 {
		return
	}
	var b strings.Builder
	for _, line := range lines {
		b.WriteString("cgrun: " + text.Line(line) + "\n")
	}
	done := make(chan struct{})
	go func() {
		_, _ = os.Stderr.WriteString(b.String())
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(patience):
	}
}
