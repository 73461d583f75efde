package main

import (
	"os"
	"strings"

	"github.com/cgrun/cgrun/internal/text"
	"github.com/cgrun/cgrun/pkg/report"
)

// annotation returns the line with which GitHub Actions shows a time limit, an OOM kill or
// a leak on a job's page. It is empty anywhere else, and for what --quiet hides.
func annotation(r *report.Report, quiet bool) string {
	if os.Getenv("GITHUB_ACTIONS") != "true" || r.Cleanup == nil {
		return ""
	}
	var title string
	level := "error"
	switch {
	case r.Cleanup.Verdict != report.Clean:
		title = "the cleanup is " + string(r.Cleanup.Verdict)
	case r.Outcome == report.OOM, positive(r.Usage.OOMKills):
		title = "out of memory"
	case r.FailedOnLeak():
		title = "leftover processes"
	case r.Outcome == report.SidecarFailed:
		title = "a sidecar failed"
	case quiet:
		return ""
	case r.Outcome == report.Timeout, r.Outcome == report.IdleTimeout, r.Outcome == report.CPULimit:
		title = "timed out"
	case r.Cleanup.KilledTotal > 0 && r.Outcome != report.Stopped:
		level, title = "warning", "leftover processes"
	default:
		return ""
	}
	if r.ExitStatus() == 0 {
		level = "warning"
	}
	lines := append([]string{fit(text.Command(r.Command), 200)}, notices(r)...)
	for i, line := range lines {
		// The runner ends the message at a line end, and decodes % and two digits.
		lines[i] = strings.ReplaceAll(text.Line(line), "%", "%25")
	}
	return "::" + level + " title=cgrun%3A " + title + "::" + strings.Join(lines, "%0A") + "\n"
}
