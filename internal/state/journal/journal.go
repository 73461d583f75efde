// Package journal tells the systemd journal of runs that did not end clean.
package journal

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/journal"

	"github.com/cgrun/cgrun/internal/text"
	"github.com/cgrun/cgrun/pkg/report"
)

const (
	// messageID selects these entries: journalctl MESSAGE_ID=….
	messageID = "7c1f0b6e52d94a3c8e41a9d05b3f6c27"
	// sendWait bounds the wait for a journal whose socket is full.
	sendWait = 200 * time.Millisecond
	// fieldBytes keeps an entry within one datagram.
	fieldBytes = 4096
)

// Send writes one entry if r has a verdict other than clean. A host without a
// journal, or with a stuck one, gets none: the report is the record.
func Send(r *report.Report) {
	if r.Cleanup == nil || r.Cleanup.Verdict == report.Clean {
		return
	}
	message, fields := entry(r)
	sent := make(chan struct{})
	go func() {
		_ = journal.Send(message, journal.PriWarning, fields)
		close(sent)
	}()
	select {
	case <-sent:
	case <-time.After(sendWait):
	}
}

func entry(r *report.Report) (message string, fields map[string]string) {
	c := r.Cleanup
	var survivors []string
	for _, p := range c.Survivors {
		survivors = append(survivors, fmt.Sprintf("%d %s", p.PID, p.Command))
	}
	fields = map[string]string{
		"MESSAGE_ID":            messageID,
		"SYSLOG_IDENTIFIER":     "cgrun",
		"CGRUN_ID":              r.ID,
		"CGRUN_UID":             strconv.Itoa(r.UID),
		"CGRUN_UNIT":            c.Cgroup.Unit,
		"CGRUN_CGROUP":          c.Cgroup.Path,
		"CGRUN_COMMAND":         text.Command(r.Command),
		"CGRUN_OUTCOME":         string(r.Outcome),
		"CGRUN_VERDICT":         string(c.Verdict),
		"CGRUN_SURVIVORS":       strings.Join(survivors, ", "),
		"CGRUN_SURVIVORS_TOTAL": strconv.Itoa(c.SurvivorsTotal),
		"CGRUN_ERRORS":          strings.Join(c.Errors, "; "),
	}
	for name, value := range fields {
		if value == "" {
			delete(fields, name)
		} else {
			fields[name] = field(value)
		}
	}
	return field(fmt.Sprintf("run %s ended %s with cleanup %s: %s", r.ID, r.Outcome, c.Verdict, fields["CGRUN_COMMAND"])), fields
}

func field(s string) string {
	if s = text.Line(s); len(s) > fieldBytes {
		return strings.ToValidUTF8(s[:fieldBytes], "") + "…"
	}
	return s
}
