package main

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/inventory"
	"github.com/cgrun/cgrun/pkg/report"
)

func newInspectCommand() *cobra.Command {
	var asJSON bool
	pid := -1
	cmd := naming(false, &cobra.Command{
		Use:   "inspect RUN | --pid PID",
		Short: "Show who started a run, what it uses and what is in it",
		Long: `Show a run, named by its id, the start of its id, or its unit. For a run that
has finished, show its report.

With --pid, show the run that a process belongs to. The status is 1 if there is none.`,
		RunE: func(_ *cobra.Command, names []string) error {
			if pid >= 0 {
				return inspectProcess(pid, asJSON)
			}
			r, err := findRun(names[0])
			if err != nil {
				return err
			}
			d, err := r.Inspect()
			switch {
			case err != nil:
				return err
			case asJSON && d.Report != nil:
				return printJSON(os.Stdout, d.Report)
			case asJSON:
				return printJSON(os.Stdout, d)
			}
			return printLines(describeRun(d)...)
		},
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print an object; for a finished run, its report")
	cmd.Flags().Var(countFlag{&pid}, "pid", "show the run that has the process with this `PID`")
	return orFlag("pid", cmd)
}

// sheet is a list of headings, each with its lines.
type sheet []string

// add leaves out empty lines, and a heading that has no others.
func (s *sheet) add(heading string, lines ...string) {
	for _, line := range lines {
		if line != "" {
			*s = append(*s, fmt.Sprintf("%-10s %s", heading, line))
			heading = ""
		}
	}
}

func describeRun(d *inventory.Details) []string {
	var s sheet
	state := string(d.State)
	if d.Foreign {
		state += ", foreign"
	} else if d.Detached {
		state += ", detached"
	}
	s.add("Run", d.ID+" ("+state+")")
	s.add("Command", commandOf(d.Run))
	s.add("Started", started(d.Run))
	s.add("Directory", d.Directory)
	var labels []string
	for _, key := range slices.Sorted(maps.Keys(d.Labels)) {
		labels = append(labels, key+"="+d.Labels[key])
	}
	s.add("Labels", labels...)
	s.add("Unit", d.Unit)
	s.add("Cgroup", d.Cgroup)
	if r := d.Report; r != nil {
		if !r.EndedAt.IsZero() {
			s.add("Ended", moment(r.EndedAt))
		}
		s.addUsage(&inventory.Details{Limits: r.Limits, Usage: r.Usage})
		s.add("Sandbox", describeSandbox(r.Sandbox)...)
		s.add("Report", summary(r)...)
		return s
	}
	s.addUsage(d)
	s.add("Scratch", d.Scratch)
	s.add("Sandbox", describeSandbox(d.Sandbox)...)
	var ports []string
	for _, p := range d.Ports {
		ports = append(ports, fmt.Sprintf("%s %s (pid %d)", p.Protocol, p.Address, p.PID))
	}
	s.add("Listening", ports...)
	var steps []string
	for _, step := range d.Steps {
		steps = append(steps, fmt.Sprintf("%s (%s) %s", step.ID, step.State, commandOf(step)))
	}
	s.add("Steps", steps...)
	s.add("Processes", describeTree(d)...)
	return s
}

func moment(t time.Time) string {
	return fmt.Sprintf("%s (%s ago)", t.Local().Format("2006-01-02 15:04:05 MST"), wholeSeconds(max(0, time.Since(t))))
}

func started(r inventory.Run) string {
	line := "by " + r.User
	if !r.StartedAt.IsZero() {
		line = moment(r.StartedAt) + " " + line
	}
	if r.SudoUser != "" {
		line += ", through sudo from " + r.SudoUser
	}
	if r.RunAs != nil {
		line += ", to run as uid " + strconv.Itoa(*r.RunAs)
	}
	return line
}

// addUsage puts each limit beside what is used of it.
func (s *sheet) addUsage(d *inventory.Details) {
	limits, usage := &d.Limits, &d.Usage
	whole := func(n int64) string { return strconv.FormatInt(n, 10) }
	line := func(parts ...string) string { return strings.TrimPrefix(strings.Join(parts, ""), ", ") }
	left := ""
	if until := time.Until(d.Deadline); !d.Deadline.IsZero() && until >= 0 {
		left = ", " + wholeSeconds(until) + " left"
	} else if !d.Deadline.IsZero() {
		left = ", " + wholeSeconds(-until) + " overdue"
	}
	s.add("Time", line(figure("", usage.WallSeconds, roughSeconds), figure(", limit ", limits.TimeoutSeconds, exactSeconds), left,
		figure(", idle limit ", limits.IdleTimeoutSeconds, exactSeconds)))
	cpuset := ""
	if limits.CPUSet != "" {
		cpuset = ", on processors " + limits.CPUSet
	}
	s.add("CPU", line(figure("", usage.CPUSeconds, roughSeconds), figure(", limit ", limits.CPUTimeSeconds, exactSeconds),
		figure(", quota ", limits.CPUs, func(n float64) string { return fmt.Sprintf("%g CPUs", n) }), cpuset))
	s.add("Memory", line(figure("", d.MemoryBytes, units.RoughSize), figure(", peak ", usage.MemoryPeakBytes, units.RoughSize),
		figure(", limit ", limits.MemoryBytes, units.RoughSize), figure(", slowed above ", limits.MemoryHighBytes, units.RoughSize),
		figure(", swap limit ", limits.SwapBytes, units.RoughSize)))
	s.add("Tasks", line(figure("", d.Tasks, whole), figure(", peak ", usage.PIDsPeak, whole), figure(", limit ", limits.PIDs, whole)))
	s.add("I/O", line(figure("read ", usage.IOReadBytes, units.RoughSize), figure(", wrote ", usage.IOWriteBytes, units.RoughSize)))
	s.add("I/O limit", strings.Split(limits.IO, "\n")...)
}

func describeSandbox(box *report.Sandbox) []string {
	if box == nil {
		return nil
	}
	lines := []string{strings.TrimSpace(box.BwrapPath + " " + box.BwrapVersion)}
	list := func(lead string, items []string) {
		if len(items) > 0 {
			lines = append(lines, lead+": "+strings.Join(items, " "))
		}
	}
	list("namespaces", box.Namespaces)
	list("network", strings.Fields(box.Network.Mode))
	list("allowed hosts", box.Network.AllowedHosts)
	list("secrets", box.Network.Secrets)
	list("forwarded ports", box.Network.Forwarded)
	list("published ports", box.Network.Published)
	lines = append(lines, describeTraffic(box.Network)...)
	byKind := map[string][]string{}
	for _, m := range box.Mounts {
		byKind[m.Kind] = append(byKind[m.Kind], m.Path)
	}
	for _, kind := range slices.Sorted(maps.Keys(byKind)) {
		list(kind, byKind[kind])
	}
	return lines
}

func describeTree(d *inventory.Details) (lines []string) {
	const deepest = 20
	width := 0
	for _, p := range d.Tree {
		width = max(width, len(strconv.Itoa(p.PID)))
	}
	for _, p := range d.Tree {
		var marks string
		if p.LeftSession {
			marks = "  [left its session]"
		} else if p.LeftGroup {
			marks = "  [left its group]"
		}
		marks += map[string]string{"T": "  [stopped]", "D": "  [uninterruptible]"}[p.State]
		lines = append(lines, fmt.Sprintf("%*d %s%s%s", width, p.PID, strings.Repeat("  ", min(p.Depth, deepest)), cmp.Or(p.Command, "?"), marks))
	}
	if more := d.Processes - len(d.Tree); more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	return lines
}
