package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/internal/config/textfile"
	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/pkg/capture"
	"github.com/cgrun/cgrun/pkg/runner"
	"github.com/cgrun/cgrun/pkg/scope"
)

// topic is a group of options in the help.
type topic struct {
	title   string
	options []option
}

func (l *launch) topics() []topic {
	return []topic{
		{"Time", l.timeOptions()},
		{"Ceilings", l.ceilingOptions()},
		{"Streams", l.streamOptions()},
		{"Process", l.processOptions()},
		{"Placement", l.placementOptions()},
		{"Sandbox", l.sandbox.options()},
		{"Result", l.resultOptions()},
		{"Also accepted, as systemd-run has them", l.systemdRunOptions()},
	}
}

// limit is the meaning of a timeout: infinity, like zero, is none.
func limit(d time.Duration) time.Duration {
	if d == units.Forever {
		return 0
	}
	return d
}

// wait is the meaning of a grace: zero is no wait, not the default.
func wait(d time.Duration) time.Duration {
	if d == 0 {
		return runner.NoWait
	}
	return d
}

func (l *launch) timeOptions() []option {
	s := &l.spec
	stopSignal := parsed("signal", "SIGNAL", "what asks processes to stop", &s.StopSignal, units.ParseSignal)
	stopSignal.canonical = respell(units.ParseSignal, units.SignalName)
	stopSignal.complete = completeSignals()
	return []option{
		duration("timeout", "stop the run after this long; 0 is never", &s.Timeout, limit),
		duration("outer-timeout", "return by then, using force in the last second (default: the timeout, the waits below and 2s)", &s.OuterTimeout, limit),
		duration("idle-timeout", "stop the run after this long without output", &s.IdleTimeout, limit),
		duration("cpu-time", "stop the run once all its processes have used this much CPU", &s.CPUTime, limit),
		stopSignal.withStandard("SIGTERM"),
		duration("grace", "time between that signal and KILL", &s.Grace, wait).withStandard(units.FormatDuration(runner.DefaultGrace)),
		duration("exit-grace", "time for helpers to leave by themselves after the command exits", &s.ExitGrace, wait).withStandard(units.FormatDuration(runner.DefaultExitGrace)),
		duration("kill-wait", "time for killed processes to be gone", &s.KillWait, wait).withStandard(units.FormatDuration(runner.DefaultKillWait)),
		toggle("wait-all", "wait for every process, not only the command", &s.WaitAll),
	}
}

func (l *launch) streamOptions() []option {
	keep := parsed("capture", "SIZE", "keep each stream's head and tail within this size (16M if only implied), and print them at the end", &l.spec.Capture, parseCapture)
	keep.canonical, keep.complete = respell(units.ParseSize, units.FormatSize), cobra.NoFileCompletions
	return []option{
		keep,
		choice("on-overflow", "what more output than that does", &l.overflow, "truncate", "stop").withStandard("truncate"),
		toggle("strict-output", "release output only after exit 0, no overflow and a clean verdict", &l.spec.Strict),
		path("stdin", "inherit|null|FILE", "the command's input", &l.stdin).withStandard("inherit"),
		choice("tty", "give the command its own terminal; auto does when stdin and stdout are terminals", &l.tty, "auto", "always", "never").withStandard("auto"),
	}
}

func parseCapture(value string) (int64, error) {
	n, err := units.ParseSize(value)
	if err == nil && (n < 1 || n > capture.MaxLimit) {
		err = fmt.Errorf("%q is not a size from 1 to %s", value, units.FormatSize(capture.MaxLimit))
	}
	return n, err
}

func (l *launch) processOptions() []option {
	allow := list("env-allow", "NAME|PREFIX*", "start from only these variables", &l.envAllow)
	allow.emptied = func() { l.envAllow = []string{} }
	return []option{
		list("setenv", "NAME[=VALUE]", "set a variable, or pass the caller's on", &l.env).withShort("E"),
		allow,
		path("working-directory", "DIR", "where the command starts", &l.spec.Dir),
		word("uid", "USER", "run the command as this user (for root)", &l.user),
		word("gid", "GROUP", "run the command with this group (for root)", &l.group),
		parsed("nice", "N", "the command's nice level, from -20 to 19", &l.spec.Nice, func(value string) (*int, error) {
			n, err := parseInt(value, -20, 19)
			return new(int(n)), err
		}),
		toggle("scratch", "make a temporary directory, $CGRUN_SCRATCH, and remove it after a clean run", &l.spec.Scratch),
		{name: "sidecar", arg: "JSON", help: `run a further command beside it, as in '["redis-server"]'`, repeat: true, set: l.addSidecar},
	}
}

func (l *launch) placementOptions() []option {
	s := &l.spec.Scope
	manager := func(which scope.Manager) func(bool) {
		return func(on bool) {
			if on {
				s.Manager = which
			} else if s.Manager == which {
				s.Manager = ""
			}
		}
	}
	return []option{
		choice("backend", "who makes the scope: systemd, or cgrun itself", &l.backend, "auto", "systemd", "cgroup").withStandard("auto"),
		path("cgroup-parent", "DIR", "make the scope under this cgroup", &s.Parent),
		onSwitch("user", "use your own systemd manager (the default, except for root)", manager(scope.User)),
		onSwitch("system", "use the system's manager", manager(scope.System)),
		word("unit", "NAME", "the scope's name", &s.Unit).withShort("u"),
		resettable("slice", "NAME", "the slice to put it in", &s.Slice),
		{name: "property", short: "p", arg: "NAME=VALUE", help: "a unit property, as systemd spells it", repeat: true, set: l.setProperty},
		{name: "label", arg: "KEY=VALUE", help: `a label for the report and for "cgrun list"`, repeat: true, set: l.addLabel},
		{name: "allow-missing", arg: "groups,cgroup", help: "run even if the host lacks this layer of evidence", repeat: true, set: l.allowMissing,
			complete: completeWords("groups", "cgroup")},
	}
}

func (l *launch) addLabel(value string) error {
	key, label, ok := strings.Cut(value, "=")
	if !ok || key == "" {
		return fmt.Errorf("%q is not KEY=VALUE", value)
	}
	if l.spec.Labels == nil {
		l.spec.Labels = map[string]string{}
	}
	l.spec.Labels[key] = label
	return nil
}

func (l *launch) allowMissing(value string) error {
	for layer := range strings.SplitSeq(value, ",") {
		switch strings.TrimSpace(layer) {
		case "groups":
			l.spec.AllowMissing.Groups = true
		case "cgroup":
			l.spec.AllowMissing.Cgroup = true
		default:
			return oneOf(layer, "groups", "cgroup")
		}
	}
	return nil
}

func (l *launch) resultOptions() []option {
	dryRun := toggle("dry-run", "print what would apply, and run nothing", &l.dryRun)
	dryRun.flagOnly = true
	return []option{
		path("report", "FILE", "write the report as JSON, whatever happens", &l.spec.ReportFile),
		toggle("json", "capture both streams and print the report, with them, on stdout", &l.json),
		onSwitch("quiet", "say nothing of timeouts and of what was killed", func(on bool) { l.quiet, l.verbose = on, l.verbose && !on }).withShort("q"),
		onSwitch("verbose", "print a summary with each layer's evidence", func(on bool) { l.verbose, l.quiet = on, l.quiet && !on }).withShort("v"),
		toggle("detach", "print the run's id once it has started, and return", &l.detach),
		toggle("history", "keep the report in the history; --history=false does not", &l.history).withStandard("true"),
		// Profiles are loaded before any value is set.
		{name: profileOption, arg: "NAME|FILE", help: "apply a profile, under the flags", repeat: true,
			set: func(string) error { return nil }, complete: completeProfiles},
		dryRun,
	}
}

// path makes an option that names a file. No shell reads a profile, so "~" in
// one is expanded here.
func path(name, arg, help string, field *string) option {
	o := word(name, arg, help, field)
	o.resolve = func(value, _ string) string { return textfile.ExpandHome(value) }
	return o
}
