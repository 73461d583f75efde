package gitreview

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/sandbox/gitguard"
	"github.com/cgrun/cgrun/internal/text"
	"github.com/cgrun/cgrun/pkg/report"
)

// The values of report.GitChange.Action.
const (
	disabled = "disabled"
	lost     = "lost"
	dropped  = "dropped"
	kept     = "kept"
)

const (
	// maxReported bounds the report's list.
	maxReported = 100
	// maxKey bounds the name of a setting in a message or a report.
	maxKey = 200
)

// findings are the results of a review.
type findings struct {
	Changes  []report.GitChange
	Warnings []string
}

func (f *findings) note(path, key, action string) {
	f.Changes = append(f.Changes, report.GitChange{Path: path, Key: key[:min(len(key), maxKey)], Action: action})
}

// warn adds a warning, unless there are already many or it is a repetition.
func (f *findings) warn(format string, path string, err error) {
	if line := text.Line(fmt.Sprintf(format, path, err)); len(f.Warnings) < 10 && !slices.Contains(f.Warnings, line) {
		f.Warnings = append(f.Warnings, line)
	}
}

// into puts the changes into record, the most serious first, and returns the warnings.
func (f *findings) into(record *report.Sandbox) (warnings []string) {
	record.Git = nil
	for _, kind := range []struct{ action, message string }{
		{disabled, "disabled, since git could have run it outside the sandbox: %s; each original is kept, with " + asideSuffix + " after its name"},
		{lost, "the worktree %s vanished with the sandbox, and only its commits remain; " +
			"run \"git worktree prune\", and next time make it inside the project"},
		{dropped, "git settings that were changed in the sandbox and not kept: %s"},
		{kept, ""},
	} {
		var names []string
		for _, c := range f.Changes {
			if c.Action != kind.action {
				continue
			}
			if len(record.Git) < maxReported {
				record.Git = append(record.Git, c)
			}
			name := fmt.Sprintf("%q", c.Path)
			if c.Key != "" {
				// A file is named once, after the last of its keys.
				if n := len(names); n > 0 {
					names[n-1] = strings.TrimSuffix(names[n-1], " in "+name)
				}
				name = text.Line(c.Key) + " in " + name
			}
			names = append(names, name)
		}
		if len(names) > 0 && kind.message != "" {
			warnings = append(warnings, fmt.Sprintf(kind.message, gitguard.NameSome(names)))
		}
	}
	return append(warnings, f.Warnings...)
}
