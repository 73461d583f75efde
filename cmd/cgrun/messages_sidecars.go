package main

import (
	"cmp"
	"fmt"

	"github.com/cgrun/cgrun/internal/text"
	"github.com/cgrun/cgrun/pkg/report"
)

// sidecarFailures names the sidecars that ended early, and shows the end of their output.
func sidecarFailures(r *report.Report) (lines []string) {
	for _, s := range r.Sidecars {
		// The report's error has said so already of one that failed the run.
		failedRun := r.Outcome == report.SidecarFailed && s.Name != "" && (s.Required || s.ReadySeconds == nil)
		if s.EndedEarly && !failedRun {
			name := cmp.Or(s.Name, fit(text.Command(s.Command), 60))
			lines = append(lines, fmt.Sprintf("the sidecar %s %s before the command had ended", name, cmp.Or(ending(s.Status), "ended")))
		}
		if len(s.LastLines) > 0 {
			lines = append(lines, fmt.Sprintf("the last lines of %s (step %s/%d):", s.Name, r.ID, s.Step))
			for _, line := range s.LastLines {
				lines = append(lines, "| "+line)
			}
		}
	}
	return lines
}
