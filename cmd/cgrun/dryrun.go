package main

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/text"
	"github.com/cgrun/cgrun/pkg/runner"
)

// plan is what --dry-run prints with --json.
type plan struct {
	Command  []string `json:"command"`
	Backend  string   `json:"backend,omitempty"`
	Nested   bool     `json:"nested,omitempty"`
	Settings []entry  `json:"settings"`
	// CgroupFiles are the limits as they would be written.
	CgroupFiles map[string]string `json:"cgroup_files,omitempty"`
}

// printPlan is --dry-run: it refuses what a run would refuse before its launch,
// and otherwise prints what would apply, in the form of a profile.
func (l *launch) printPlan() error {
	placement, err := runner.Check(l.spec)
	if err != nil {
		return l.refuse(err)
	}
	var settings []setting
	sandboxed := l.sandbox.options()
	for _, o := range l.options {
		moot := l.spec.Sandbox == nil && slices.ContainsFunc(sandboxed, func(s option) bool { return s.name == o.name })
		if o.standard != "" && !moot {
			settings = append(settings, setting{option: o, value: o.standard, source: "default"})
		}
	}
	p := plan{l.spec.Args, string(placement.Backend), placement.Nested, merge(append(settings, l.applied...)), placement.Settings()}
	if l.json {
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
	_, err = os.Stdout.WriteString(b.String() + formatEntries(p.Settings))
	return err
}
