package main

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/jsonout"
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

// finish prints what a run leaves to print, and returns its exitStatus.
func (l *launch) finish(result *runner.Result) error {
	l.finished = &result.Report
	status := result.ExitStatus()
	var lines []string
	switch {
	case l.Verbose && result.Cleanup != nil:
		lines = summary(&result.Report)
	case l.Quiet:
		lines = failures(&result.Report)
	default:
		lines = notices(&result.Report)
	}
	lines = l.explainLacks(result, lines)
	if hint := verbHint(&result.Report); hint != "" {
		if i := slices.Index(lines, result.Error.Error()); i >= 0 {
			lines[i] += hint
		}
	}
	if l.Spec.Strict && !l.Quiet && result.Error == nil && result.Stdout == nil {
		lines = append(lines, "output withheld: --strict-output needs exit 0, no overflow and a clean verdict")
	}
	if result.Cleanup != nil {
		// "cgrun update" may have changed it.
		l.Spec.Timeout = units.Seconds(*cmp.Or(result.Limits.TimeoutSeconds, new(float64)))
	}
	deadline := l.lastMoment(result)
	if err := l.deliver(&result.Report, deadline, l.outerDeadline(result)); err != nil {
		failure := statusRefused
		switch {
		case errors.Is(err, syscall.EPIPE):
			failure = 128 + int(syscall.SIGPIPE)
		case errors.Is(err, jsonout.ErrShortened):
			// The report's file may have been shortened too, and have given this warning.
			if failure = statusLimit; !slices.Contains(result.Warnings, err.Error()) {
				lines = append(lines, "warning: "+err.Error())
			}
		case errors.Is(err, errUnread), errors.Is(err, errTooLate):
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
	l.addToLog(patience, notices(&result.Report))
	writeWithin(patience, os.Stderr, ownLines(lines)+annotation(&result.Report, l.Quiet))
	return exitStatus(status)
}

// verbHint continues an error's remedy with another of cgrun's subcommands, which
// the libraries know nothing about.
func verbHint(r *report.Report) string {
	if e := r.Error; e == nil || e.Code != report.CodeInUse || e.Field != string(fault.Unit) {
		return ""
	}
	if id := abandonedRunCalled(r.Unit); id != "" {
		return `, or end the abandoned run that holds it with "cgrun stop ` + id + `"`
	}
	return `, or see its holder with "cgrun list --foreign"`
}

// say prints cgrun's own lines on stderr, and gives up on a stderr that stays blocked.
func say(patience time.Duration, lines ...string) { writeWithin(patience, os.Stderr, ownLines(lines)) }

// ownLines marks lines as cgrun's, and keeps other people's text in them from acting.
func ownLines(lines []string) string {
	var b strings.Builder
	for _, line := range lines {
		b.WriteString("cgrun: " + text.Line(line) + "\n")
	}
	return b.String()
}

// writeWithin stops waiting for a write after patience. The write cannot be cancelled,
// so it may still happen later.
func writeWithin(patience time.Duration, file *os.File, content string) {
	if content == "" {
		return
	}
	done := make(chan struct{})
	go func() {
		_, _ = file.WriteString(content)
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(patience):
	}
}
