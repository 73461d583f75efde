package config

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
	"github.com/cgrun/cgrun/pkg/scope"
)

// applySettings does all that depends on the settings alone. What it refuses
// would be refused with any command and on any host.
func (d *draft) applySettings(files []Setting, onTerminal bool) error {
	settings, err := d.layers(files, onTerminal)
	err = cmp.Or(err, d.apply(settings))
	// A refusal needs these two as well. It goes into the history, and the path of
	// its report is checked for links that a sandbox could have left.
	if d.history && !d.DryRun {
		d.Spec.History = report.DefaultHistory()
	}
	if d.stepOf == nil {
		d.Spec.Sandbox, d.Spec.AllowSteps = d.sandbox.chosen(), d.sandbox.allowSteps
	}
	if err != nil {
		return err
	}
	if d.backend != "auto" {
		d.Spec.Scope.Backend = scope.Backend(d.backend)
	}
	d.Spec.StopOnOverflow, d.Spec.Detached = d.overflow == "stop", d.Detach
	switch d.tty {
	case "always":
		d.Spec.Terminal = runner.TerminalAlways
	case "never":
		d.Spec.Terminal = runner.TerminalNever
	default:
		d.Spec.Terminal = runner.TerminalShared
	}
	d.warnOfValues()
	return d.locate(cmp.Or(d.checkContradictions(), runner.Validate(d.Spec)))
}

// locate starts an error about a field with the file and line that set the field,
// if one such place can be told.
func (d *draft) locate(err error) error {
	if err == nil {
		return nil
	}
	field := fault.Field(fault.Explain(err).Field)
	var sources []string
	for _, s := range d.applied {
		if o := d.options.byName[s.Key]; o.Field == field && field != fault.None {
			if !o.Repeat {
				sources = nil
			}
			sources = append(sources, s.source)
		}
	}
	if sources = slices.Compact(sources); len(sources) != 1 || sources[0] == "" {
		return err
	}
	return fmt.Errorf("%s: %w", sources[0], err)
}

// checkContradictions refuses settings that are each valid but cannot be combined.
func (d *draft) checkContradictions() error {
	switch {
	case d.sandbox.off && d.sandbox.adjusted():
		return fault.Invalid(fault.Sandbox, "--sandbox=false contradicts the other sandbox settings, which would not be enforced")
	case d.Spec.Strict && d.Detach:
		return fault.New(report.CodeInvalid, fault.Strict, "--strict-output holds the output back until the end, and --detach logs it as it comes", "use one")
	case d.Spec.Strict && d.log != "":
		return fault.New(report.CodeInvalid, fault.Strict, "--strict-output holds the output back until the end, and --log copies it as it comes", "use one")
	case d.IfRunning == "wait" && d.Spec.OuterTimeout > 0:
		return fault.New(report.CodeInvalid, fault.OuterTimeout, "--outer-timeout sets a time to return by, and --if-running=wait could wait past it", "use one")
	}
	return nil
}

// fitCircumstances completes the Spec with all that depends on the command, the
// caller or the host.
func (d *draft) fitCircumstances() error {
	for _, step := range []func() error{
		d.chooseCommand, d.checkNamed, d.lookUpUser, d.resolveDirectory, d.buildEnvironment,
		d.connectStreams, d.passFiles, d.findStepsProgram, d.checkRereadable,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (d *draft) chooseCommand() error {
	switch given := len(d.Spec.Args) > 0; {
	case d.request.Open && (given || d.shell):
		return fault.New(report.CodeInvalid, fault.Command, "a run that is opened for steps has no command of its own", `start commands with "cgrun exec"`)
	case d.request.Open:
	case d.shell && given:
		return fault.Invalid(fault.Command, "-S/--shell takes no command, but got %q", d.Spec.Args[0])
	case d.shell:
		d.Spec.Args = []string{cmp.Or(d.request.Caller.getenv("SHELL"), "/bin/sh")}
	case given, d.sandbox.hasCommand():
	case len(d.request.DefaultCommand) > 0:
		d.Spec.Args = d.request.DefaultCommand
	case d.stepOf != nil:
		return fault.New(report.CodeInvalid, fault.Command, "no command", `try "cgrun exec RUN -- COMMAND"`)
	default:
		return fault.New(report.CodeInvalid, fault.Command, "no command", `try "cgrun -- COMMAND", or see "cgrun --help"`)
	}
	return nil
}

// checkNamed is no contradiction, since a profile may leave the unit's name to a flag.
func (d *draft) checkNamed() error {
	if d.IfRunning != "" && d.IfRunning != "fail" && d.Spec.Scope.Unit == "" {
		return fault.New(report.CodeInvalid, fault.Unit, "--if-running looks for a run of the same name", "give --unit too")
	}
	return nil
}

func (d *draft) lookUpUser() (err error) {
	if d.user != "" || d.group != "" {
		d.Spec.User, err = runner.LookupUser(d.user, d.group)
	}
	return fault.Tag(report.CodeInvalid, fault.User, err)
}

func (d *draft) buildEnvironment() error {
	set, err := d.variables()
	if err == nil {
		d.Spec.Env, err = runner.Environment(d.request.Caller.Environ, d.sandbox.allowed(d.envAllow), append(d.Spec.User.Environ(), set...))
	}
	return fault.Tag(report.CodeInvalid, fault.Env, err)
}

// connectStreams gives the commands the caller's streams, unless a setting needs
// their output to be captured or names another input.
func (d *draft) connectStreams() error {
	s, caller := &d.Spec, &d.request.Caller
	if captured := d.JSON || s.Capture > 0 || s.Strict || s.StopOnOverflow; !captured && caller.Stdout != nil && caller.Stderr != nil {
		s.Stdout, s.Stderr = caller.Stdout, caller.Stderr
	}
	for i := range s.Sidecars {
		s.Sidecars[i].Stdout, s.Sidecars[i].Stderr = s.Stdout, s.Stderr
	}
	switch d.Stdin {
	case "", "inherit":
		if caller.Stdin != nil {
			s.Stdin = caller.Stdin
		}
	case "null":
	default:
		if err := d.openStdin(); err != nil {
			return fault.Tag(report.CodeInvalid, fault.Stdin, fmt.Errorf("--stdin: %w", err))
		}
	}
	return nil
}

// passFiles gives the command all of the caller's further descriptors or, in a
// sandbox, only those that were asked for.
func (d *draft) passFiles() error {
	files := d.request.Caller.Files
	if sandboxed, err := d.sandboxed(); !sandboxed || err != nil {
		d.Spec.Files = files
		return err
	}
	d.Spec.Files = map[int]*os.File{}
	for _, fd := range d.sandbox.keep {
		if files[fd] == nil {
			return fault.Invalid(fault.Files, "--keep-fd: descriptor %d is not open", fd)
		}
		d.Spec.Files[fd] = files[fd]
	}
	d.warnOfWithheldFiles()
	return nil
}

// checkRereadable refuses settings from a pipe if it takes a file to learn that
// the run is detached. A detached run's controller is a new process, which reads
// the files again and would find the pipe empty.
func (d *draft) checkRereadable() error {
	if !d.Detach || IsOn(d.request.Settings, "detach") {
		return nil
	}
	for _, s := range d.applied {
		if s.Key != profileKey && s.Key != resourcesKey && s.Key != envFileKey {
			continue
		}
		if info, err := os.Stat(s.Value); err == nil && info.Mode().Type() == fs.ModeNamedPipe {
			return d.locateError(s, fmt.Errorf("%s can be read only once, so give --detach as a flag", s.Value))
		}
	}
	return nil
}

// IsOn reports whether the last of the settings for a switch turns it on.
func IsOn(settings []Setting, key string) bool {
	for _, s := range slices.Backward(settings) {
		if s.Key == key {
			on, _ := parseSwitch(s.Value)
			return on
		}
	}
	return false
}

func (c *Caller) onTerminal() bool {
	return c.Stdin != nil && c.Stdout != nil && term.IsTerminal(int(c.Stdin.Fd())) && term.IsTerminal(int(c.Stdout.Fd()))
}

func (c *Caller) getenv(name string) string {
	for _, entry := range c.Environ {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}
