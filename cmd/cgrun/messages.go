package main

import (
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/pkg/report"
)

// notices are what cgrun says by default: nothing, unless it ended the run,
// killed or denied something or failed, or the command crashed.
func notices(r *report.Report) []string {
	var lines []string
	if line := crash(r); line != "" {
		lines = append(lines, line)
	}
	why := whyEnded(r)
	if r.Cleanup != nil && r.Cleanup.KilledTotal > 0 && !r.FailedOnLeak() {
		killed := "killed " + processes(r.Cleanup.Killed, r.Cleanup.KilledTotal, "leftover ", 3)
		switch {
		case why != "":
			why += "; " + killed
		case r.Step != 0:
			why = killed + "; --wait-all waits for leftovers, and with --keep-leftovers they stay in the step"
		default:
			why = killed + "; --wait-all waits for leftovers, and with --detach they stay in the background"
		}
	}
	if why != "" {
		lines = append(lines, why)
	}
	return slices.Concat(lines, deniedHosts(r.Sandbox), failures(r), snapshotLines(r))
}

// failures are what even --quiet does not hide.
func failures(r *report.Report) []string {
	var lines []string
	if r.Error != nil {
		lines = append(lines, r.Error.Error())
	}
	lines = slices.Concat(lines, sidecarFailures(r), ceilingsReached(r))
	if r.FailedOnLeak() {
		lines = append(lines, leaks(r.Cleanup)...)
	}
	if c := r.Cleanup; c != nil && c.Verdict != report.Clean {
		lines = append(lines, fmt.Sprintf("cleanup is %s: %s", c.Verdict, strings.Join(reasonsNotClean(c), "; ")))
	}
	if r.Scratch != nil && r.Scratch.Kept {
		lines = append(lines, "kept the scratch directory "+r.Scratch.Path)
	}
	for _, warning := range r.Warnings {
		lines = append(lines, "warning: "+warning)
	}
	return lines
}

// leaks lists, one on each line, the leftovers for which a run failed.
func leaks(c *report.Cleanup) []string {
	const most = 20
	lines := []string{"the command succeeded, but cgrun had to kill " + count(c.KilledTotal, "leftover ") + " (--fail-on-leak):"}
	listed := c.Killed[:min(len(c.Killed), most)]
	for _, p := range listed {
		lines = append(lines, fmt.Sprintf("- %s (pid %d)", p.Command, p.PID))
	}
	if more := c.KilledTotal - len(listed); more > 0 {
		lines = append(lines, fmt.Sprintf("- and %d more", more))
	}
	return lines
}

// whyEnded says why cgrun ended the run, if it did.
func whyEnded(r *report.Report) string {
	var why string
	switch r.Outcome {
	case report.Timeout:
		why = "timed out" + figure(" after ", r.Limits.TimeoutSeconds, exactSeconds) + " (--timeout)"
	case report.IdleTimeout:
		if why = "no output"; len(r.Command) == 0 {
			why = "no step"
		}
		why += figure(" for ", r.Limits.IdleTimeoutSeconds, exactSeconds) + " (--idle-timeout)"
	case report.CPULimit:
		why = "reached the CPU time limit" + figure(" of ", r.Limits.CPUTimeSeconds, exactSeconds) + " (--cpu-time)"
	case report.OutputLimit:
		why = "reached the output limit (--capture)"
	case report.Stopped:
		if why = "stopped on request"; r.Error != nil && r.Error.Code == report.CodeLost {
			why = "stopped"
		}
		if r.Cleanup != nil && r.Cleanup.ControllerLost {
			why = "stopped, and its controller was lost"
		}
	default:
		return ""
	}
	return why + commandsEnd(r)
}

// commandsEnd continues a line with how the command ended, if the run had one and that is known.
func commandsEnd(r *report.Report) string {
	if end := ending(r.Status); end != "" && len(r.Command) > 0 {
		return "; the command " + end
	}
	return ""
}

// crash names the signal that the command crashed with, if it did. The caller's shell
// would have done so, but sees cgrun exit normally.
func crash(r *report.Report) string {
	// These are the signals whose default action is to dump core.
	crashes := []syscall.Signal{
		syscall.SIGQUIT, syscall.SIGILL, syscall.SIGTRAP, syscall.SIGABRT, syscall.SIGBUS,
		syscall.SIGFPE, syscall.SIGSEGV, syscall.SIGXCPU, syscall.SIGXFSZ, syscall.SIGSYS,
	}
	sig, err := units.ParseSignal(r.Signal)
	if r.Outcome != report.Signaled || err != nil || !slices.Contains(crashes, sig) {
		return ""
	}
	meaning := sig.String()
	if r.CoreDumped {
		meaning += ", core dumped"
	}
	return fmt.Sprintf("the command died of %s (%s)", r.Signal, meaning)
}

func ending(s report.Status) string {
	switch {
	case s.ExitCode != nil:
		return fmt.Sprintf("exited with %d", *s.ExitCode)
	case s.CoreDumped:
		return "died of " + s.Signal + " (core dumped)"
	case s.Signal != "":
		return "died of " + s.Signal
	}
	return ""
}

// reasonsNotClean lists what stands between a cleanup and the verdict clean.
func reasonsNotClean(c *report.Cleanup) []string {
	var all []string
	if c.SurvivorsTotal > 0 {
		all = append(all, processes(c.Survivors, c.SurvivorsTotal, "surviving ", 5))
	}
	for _, layer := range layers(c) {
		if layer.State != report.Empty && layer.State != report.Waived {
			all = append(all, layer.String())
		}
	}
	if c.UncleanSteps > 0 {
		all = append(all, fmt.Sprintf("%d of its steps did not end clean", c.UncleanSteps))
	}
	if c.CaptureAbandoned {
		all = append(all, "something still holds the output pipe")
	}
	all = append(all, c.Errors...)
	if len(all) == 0 {
		return []string{"every layer is empty, but not by the supervisor's evidence in time"}
	}
	return all
}

type namedLayer struct {
	name string
	report.Layer
}

func (l namedLayer) String() string {
	if l.Error != "" {
		return fmt.Sprintf("%s %s (%s)", l.name, l.State, l.Error)
	}
	return l.name + " " + string(l.State)
}

func layers(c *report.Cleanup) []namedLayer {
	var all []namedLayer
	for _, g := range c.Groups {
		all = append(all, namedLayer{fmt.Sprintf("group %d", g.PID), g.Layer})
	}
	all = append(all, namedLayer{"reaper", c.Reaper}, namedLayer{strings.TrimSpace("cgroup " + c.Cgroup.Unit), c.Cgroup.Layer})
	if c.Gateway != nil {
		all = append(all, namedLayer{"gateway", *c.Gateway})
	}
	return all
}

// summary is what --verbose prints.
func summary(r *report.Report) []string {
	outcome := fmt.Sprintf("run %s: %s", r.ID, r.Outcome)
	if r.Step != 0 {
		outcome = fmt.Sprintf("step %s: %s", r.ID, r.Outcome)
	}
	lines := []string{outcome + commandsEnd(r)}
	u := &r.Usage
	used := figure(", wall ", u.WallSeconds, roughSeconds) + figure(", CPU ", u.CPUSeconds, roughSeconds) +
		figure(", memory peak ", u.MemoryPeakBytes, units.RoughSize)
	if used != "" {
		lines = append(lines, "used: "+used[len(", "):])
	}
	if steps := r.Steps; steps != nil {
		lines = append(lines, fmt.Sprintf("steps: %d, of which %d failed", steps.Total, steps.Failed))
	}
	if c := r.Cleanup; c != nil {
		killed := "nothing"
		if c.KilledTotal > 0 {
			killed = processes(c.Killed, c.KilledTotal, "leftover ", 10)
		}
		var evidence []string
		for _, layer := range layers(c) {
			evidence = append(evidence, layer.String())
		}
		lines = append(lines, "killed: "+killed, fmt.Sprintf("%s: %s", c.Verdict, strings.Join(evidence, ", ")))
	}
	return slices.Concat(lines, deniedHosts(r.Sandbox), failures(r), snapshotLines(r))
}

// processes counts a list and names its first few.
func processes(listed []report.Process, total int, kind string, most int) string {
	const width = 60
	var names []string
	for _, p := range listed[:min(len(listed), most)] {
		name := p.Command
		if runes := []rune(name); len(runes) > width {
			name = string(runes[:width]) + "..."
		}
		names = append(names, fmt.Sprintf("%s (pid %d)", name, p.PID))
	}
	if len(names) == 0 {
		return count(total, kind)
	}
	if more := total - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return count(total, kind) + ": " + strings.Join(names, ", ")
}

func count(n int, kind string) string {
	if n == 1 {
		return "1 " + kind + "process"
	}
	return fmt.Sprintf("%d %sprocesses", n, kind)
}

// figure writes a report's figure after its lead, or nothing if it is absent.
func figure[T int64 | float64](lead string, value *T, format func(T) string) string {
	if value == nil {
		return ""
	}
	return lead + format(*value)
}

func exactSeconds(s float64) string { return units.FormatDuration(units.Seconds(s)) }
func roughSeconds(s float64) string { return units.RoughDuration(units.Seconds(s)) }
