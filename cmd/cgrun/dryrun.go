package main

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/config"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/text"
	"github.com/cgrun/cgrun/pkg/runner"
)

// plan is what --dry-run prints with --json.
type plan struct {
	Command  []string       `json:"command"`
	Backend  string         `json:"backend,omitempty"`
	Nested   bool           `json:"nested,omitempty"`
	Settings []config.Entry `json:"settings"`
	// CgroupFiles are the limits as they would be written.
	CgroupFiles map[string]string `json:"cgroup_files,omitempty"`
}

// printPlan carries out --dry-run. It refuses what a run would refuse before its launch,
// and otherwise prints what would apply, in the form of a profile.
func (l *launch) printPlan() error {
	l.Spec.Scope.InService = true
	checked := l.Spec
	if l.verb == openVerb {
		checked.Args = []string{"true"} // Check is for runs with a command.
	}
	placement, err := runner.Check(checked)
	if err != nil {
		if fault.Explain(err).Field == string(fault.ReportFile) {
			l.Spec.ReportFile = "" // The refusal cannot be written there either.
		}
		return l.refuse(err)
	}
	p := plan{l.Spec.Args, string(placement.Backend), placement.Nested, l.Entries(), placement.Settings()}
	if l.JSON {
		return printJSON(os.Stdout, p)
	}
	where := cmp.Or(p.Backend, "none")
	if p.Nested {
		where += ", inside the caller's run"
	}
	var b strings.Builder
	fmt.Fprintf(&b, "# command: %s\n# back end: %s\n", text.Command(p.Command), where)
	for _, file := range slices.Sorted(maps.Keys(p.CgroupFiles)) {
		fmt.Fprintf(&b, "# %s: %s\n", file, text.Line(p.CgroupFiles[file]))
	}
	_, err = os.Stdout.WriteString(b.String() + config.FormatEntries(p.Settings))
	return err
}
