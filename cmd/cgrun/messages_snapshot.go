package main

import (
	"fmt"
	"strings"

	"github.com/cgrun/cgrun/pkg/report"
)

// snapshotLines say what a run changed in its project, and how to see or undo that.
func snapshotLines(r *report.Report) []string {
	s := r.Snapshot
	if s == nil || r.Outcome == report.ExecFailed {
		return nil
	}
	changed, force := "the changes to files were not recorded", ""
	if s.Changes != nil {
		changed = describeCounts(*s.Changes)
	}
	if s.LeftOutTotal > 0 {
		changed += "; not recorded: " + firstFew(s.LeftOut, s.LeftOutTotal)
	}
	if s.Changes != nil && *s.Changes == (report.FileChanges{}) {
		return []string{changed}
	}
	if s.Changes == nil || r.Cleanup == nil || r.Cleanup.Verdict != report.Clean {
		force = "--force "
	}
	return []string{changed, "to see the changes: cgrun diff " + r.ID, "to take them back:  cgrun undo " + force + r.ID}
}

// describeCounts gives a line such as "3 files changed (1 created, 2 modified), and 5 in .git".
func describeCounts(c report.FileChanges) string {
	var kinds []string
	for i, n := range []int{c.Created, c.Modified, c.Removed} {
		if n > 0 {
			kinds = append(kinds, fmt.Sprintf("%d %s", n, []string{"created", "modified", "removed"}[i]))
		}
	}
	line := fmt.Sprintf("%s changed (%s)", countFiles(c.Created+c.Modified+c.Removed), strings.Join(kinds, ", "))
	switch {
	case kinds == nil && c.InGit == 0:
		return "no files changed"
	case kinds == nil:
		return countFiles(c.InGit) + " changed, all in .git"
	case c.InGit > 0:
		return fmt.Sprintf("%s, and %d in .git", line, c.InGit)
	}
	return line
}

func countFiles(n int) string {
	if n == 1 {
		return "1 file"
	}
	return fmt.Sprintf("%d files", n)
}

// firstFew names the first three of so many paths.
func firstFew(paths []string, total int) string {
	named := paths[:min(len(paths), 3)]
	if more := total - len(named); more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(named, ", "), more)
	}
	return strings.Join(named, ", ")
}
