package config

import (
	"fmt"
	"strings"
	"time"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/capture"
	"github.com/cgrun/cgrun/pkg/runner"
	"github.com/cgrun/cgrun/pkg/scope"
)

// topics is the table of options. Each one writes to d.
func (d *draft) topics() []Topic {
	return []Topic{
		{"Time", d.timeOptions()},
		{"Ceilings", d.ceilingOptions()},
		{"Streams", d.streamOptions()},
		{"Process", d.processOptions()},
		{"Placement", d.placementOptions()},
		{sandboxTitle, d.sandbox.options()},
		{"Result", d.resultOptions()},
		{"Also accepted, as systemd-run has them", d.systemdRunOptions()},
	}
}

// asLimit converts a timeout for the Spec, where zero means that there is none.
func asLimit(d time.Duration) time.Duration {
	if d == units.Forever {
		return 0
	}
	return d
}

// asWait converts a grace for the Spec, where zero would mean the default.
func asWait(d time.Duration) time.Duration {
	if d == 0 {
		return runner.NoWait
	}
	return d
}

func (d *draft) timeOptions() []Option {
	s := &d.Spec
	stopSignal := parsed("signal", fault.StopSignal, "SIGNAL", "the signal that asks processes to stop", &s.StopSignal, units.ParseSignal)
	stopSignal.canonical = respell(units.ParseSignal, units.SignalName)
	return []Option{
		duration("timeout", fault.Timeout, "stop the run after this long; 0 is never", &s.Timeout, asLimit),
		duration("outer-timeout", fault.OuterTimeout, "return by then even if cgrun's supervisor hangs, using force in the last second; by default the timeout, the three waits below and 2s", &s.OuterTimeout, asLimit),
		duration("idle-timeout", fault.IdleTimeout, "stop the run after this long without output", &s.IdleTimeout, asLimit),
		duration("cpu-time", fault.CPUTime, "stop the run once all its processes have used this much CPU", &s.CPUTime, asLimit),
		stopSignal.withDefault("SIGTERM"),
		duration("grace", fault.Grace, "time between the stop signal and KILL", &s.Grace, asWait).withDefault(units.FormatDuration(runner.DefaultGrace)),
		duration("exit-grace", fault.ExitGrace, "time for helpers to leave by themselves after the command exits", &s.ExitGrace, asWait).withDefault(units.FormatDuration(runner.DefaultExitGrace)),
		duration("kill-wait", fault.KillWait, "time for killed processes to be gone", &s.KillWait, asWait).withDefault(units.FormatDuration(runner.DefaultKillWait)),
		toggle("wait-all", fault.WaitAll, "end when the last process does, not when the command does", &s.WaitAll),
		toggle("fail-on-leak", fault.FailOnLeak, "exit with 122 if the command succeeds but leaves processes", &s.FailOnLeak),
	}
}

func (d *draft) streamOptions() []Option {
	keep := parsed("capture", fault.Capture, "SIZE", "keep each stream's head and tail within this size, at most 1G, and print them at the end; 16M if another flag implies capture", &d.Spec.Capture, parseCapture)
	keep.canonical = respell(units.ParseSize, units.FormatSize)
	return []Option{
		keep,
		choice("on-overflow", fault.StopOnOverflow, "what more output than --capture keeps does; stop implies capture", &d.overflow, "truncate", "stop").withDefault("truncate"),
		toggle("strict-output", fault.Strict, "capture the output, and release it only after exit 0, no overflow and a clean verdict", &d.Spec.Strict),
		d.logOption(),
		path("stdin", fault.Stdin, "inherit|null|FILE", "the command's input; write ./null for a file of that name", &d.Stdin).withDefault("inherit"),
		choice("tty", fault.Terminal, "give the command its own terminal; auto does when it runs on yours", &d.tty, "auto", "always", "never").withDefault("auto"),
	}
}

func parseCapture(value string) (int64, error) {
	n, err := units.ParseSize(value)
	if err == nil && (n < 1 || n > capture.MaxLimit) {
		err = fmt.Errorf("%q is not a size from 1 to %s", value, units.FormatSize(capture.MaxLimit))
	}
	return n, err
}

func (d *draft) processOptions() []Option {
	allow := repeated("env-allow", fault.Env, "NAME|PREFIX*", "pass on only these of the caller's variables", d.allowVariables)
	allow.emptied = func() { d.envAllow = []string{} }
	return []Option{
		repeated("setenv", fault.Env, "NAME[=VALUE]", "set a variable, or pass the caller's on", d.setVariable).withShort("E"),
		d.envFileOption(),
		allow,
		path("working-directory", fault.Dir, "DIR", "where the command starts", &d.Spec.Dir),
		word("uid", fault.User, "USER", "run the command as this user, by name or number; needs root", &d.user),
		word("gid", fault.Group, "GROUP", "run the command with this group, by name or number; needs root", &d.group),
		parsed("nice", fault.Nice, "N", "the command's nice level, from -20 to 19", &d.Spec.Nice, func(value string) (*int, error) {
			n, err := parseInt(value, -20, 19)
			return new(int(n)), err
		}),
		toggle("scratch", fault.Scratch, "make a temporary directory, $CGRUN_SCRATCH, and remove it after a clean run", &d.Spec.Scratch),
		toggle("snapshot", fault.Snapshot, `record the working directory before and after, for "cgrun diff" and "cgrun undo"`, &d.Spec.Snapshot),
		repeated("sidecar", fault.Sidecars, "[NAME=]COMMAND", "run a service beside the command; NAME.ready-port=N waits for it, and NAME.required=true fails without it", d.addSidecar),
	}
}

// setVariable tries the entry alone, so that an error can give its file and line.
func (d *draft) setVariable(entry string) error {
	d.env = append(d.env, entry)
	_, err := runner.Environment(nil, nil, []string{entry})
	return err
}

// allowVariables tries the pattern alone, so that an error can give its file and line.
func (d *draft) allowVariables(pattern string) error {
	d.envAllow = append(d.envAllow, pattern)
	_, err := runner.Environment(nil, []string{pattern}, nil)
	return err
}

func (d *draft) placementOptions() []Option {
	s := &d.Spec.Scope
	manager := func(which scope.Manager) func(bool) {
		return func(on bool) {
			if on {
				s.Manager = which
			} else if s.Manager == which {
				s.Manager = ""
			}
		}
	}
	return []Option{
		choice("backend", fault.Backend, "who makes the scope: systemd, or cgrun itself", &d.backend, "auto", "systemd", "cgroup").withDefault("auto"),
		path("cgroup-parent", fault.CgroupParent, "DIR", "make the scope under this cgroup", &s.Parent),
		onSwitch("user", fault.Manager, "use your own systemd manager (the default, except for root)", manager(scope.User)),
		onSwitch("system", fault.Manager, "use the system's manager", manager(scope.System)),
		word("unit", fault.Unit, "NAME", "a name for the run and its scope, in place of cgrun-ID.scope", &s.Unit).withShort("u"),
		choice("if-running", fault.None, "what to do if a live run has the name given to --unit", &d.IfRunning, "fail", "skip", "wait").withDefault("fail"),
		resettable("slice", fault.Slice, "NAME", "the systemd slice to put the scope in", &s.Slice),
		repeated("property", fault.Properties, "NAME=VALUE", "a unit property, as systemd spells it; of a property and a flag that mean the same, the later wins", d.setProperty).withShort("p"),
		repeated("label", fault.Labels, "KEY=VALUE", `a label for the report and for "cgrun list"`, d.addLabel),
		{Name: "allow-missing", Field: fault.AllowMissing, Arg: "groups,cgroup", Help: "run even if the host lacks this layer of evidence",
			Repeat: true, Words: []string{"groups", "cgroup"}, set: d.allowMissing},
	}
}

func (d *draft) addLabel(value string) error {
	key, label, ok := strings.Cut(value, "=")
	if !ok || key == "" {
		return fmt.Errorf("%q is not KEY=VALUE", value)
	}
	if d.Spec.Labels == nil {
		d.Spec.Labels = map[string]string{}
	}
	d.Spec.Labels[key] = label
	return nil
}

func (d *draft) allowMissing(value string) error {
	for layer := range strings.SplitSeq(value, ",") {
		switch strings.TrimSpace(layer) {
		case "groups":
			d.Spec.AllowMissing.Groups = true
		case "cgroup":
			d.Spec.AllowMissing.Cgroup = true
		default:
			return OneOf(layer, "groups", "cgroup")
		}
	}
	return nil
}

func (d *draft) resultOptions() []Option {
	dryRun := toggle("dry-run", fault.None, "print what would apply and where each setting comes from, and run nothing", &d.DryRun)
	dryRun.flagOnly = true
	return []Option{
		path("report", fault.ReportFile, "FILE", "write the report as JSON, whatever happens", &d.Spec.ReportFile),
		toggle("json", fault.None, "capture both streams and print the report, with them, on stdout", &d.JSON),
		onSwitch("quiet", fault.None, "say nothing of limits that were reached and leftovers that were killed", func(on bool) { d.Quiet, d.Verbose = on, d.Verbose && !on }).withShort("q"),
		onSwitch("verbose", fault.None, "print a summary with each layer's evidence", func(on bool) { d.Verbose, d.Quiet = on, d.Quiet && !on }).withShort("v"),
		toggle("detach", fault.Detached, "print the run's id once it has started, and return", &d.Detach),
		toggle("history", fault.History, "keep the report in the history; --history=false does not", &d.history).withDefault("true"),
		// The profiles have been loaded by the time that values are set.
		repeated(profileKey, fault.None, "NAME|FILE", "apply a profile's settings; the flags go on top", func(string) error { return nil }),
		dryRun,
	}
}
