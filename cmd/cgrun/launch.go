package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"github.com/cgrun/cgrun/internal/linux/proc"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
	"github.com/cgrun/cgrun/pkg/scope"
)

// launch is one use of "cgrun run". Options write to the spec where they can,
// and otherwise to the fields below it, from which complete derives the rest.
type launch struct {
	spec runner.Spec

	sandbox       sandboxFlags
	overflow      string
	stdin, tty    string
	pty, pipe     bool
	env, envAllow []string // a nil envAllow lets every variable through
	user, group   string
	backend       string
	shell         bool

	json, quiet, verbose    bool
	detach, dryRun, history bool

	options []*option
	// given are the command line's settings, and applied those of all layers.
	given, applied []setting
	// inherited are cgrun's copies of the caller's descriptors from 3 up.
	inherited []*os.File
	// signals and terminated are nil until foreground catches signals.
	signals    chan os.Signal
	terminated <-chan struct{}
}

func newLaunch() *launch {
	l := &launch{history: true, spec: runner.Spec{FieldNames: flagNames()}}
	for _, t := range l.topics() {
		for i := range t.options {
			l.options = append(l.options, &t.options[i])
		}
	}
	return l
}

func (l *launch) run() error {
	if l.detachesAtOnce() {
		return l.runDetached()
	}
	if err := l.configure(); err != nil {
		return l.refuse(err)
	}
	for _, step := range []func() error{l.completeCommand, l.inheritFiles, l.complete} {
		if err := step(); err != nil {
			return l.refuse(err)
		}
	}
	switch {
	case l.dryRun:
		return l.printPlan()
	case l.detach:
		return l.runDetached()
	}
	return l.foreground()
}

// configuredSpec is the spec of a plain run under the configuration files,
// without its command.
func configuredSpec() (runner.Spec, error) {
	l := newLaunch()
	if err := l.configure(); err != nil {
		return runner.Spec{}, err
	}
	err := l.complete()
	return l.spec, err
}

// refuse reports a fault that was found before the launch.
func (l *launch) refuse(err error) error {
	catchBrokenPipes()
	l.completeHistory()
	// The report's path is then checked for links that a sandbox could have left.
	l.spec.Sandbox = l.sandbox.chosen()
	return l.finish(runner.Refuse(l.spec, err))
}

func (l *launch) completeCommand() error {
	switch given := len(l.spec.Args) > 0; {
	case l.shell && given:
		return fmt.Errorf("-S/--shell takes no command, but got %q", l.spec.Args[0])
	case !given && !l.shell && !l.sandbox.hasCommand():
		return errors.New(`no command; try "cgrun -- COMMAND", or see "cgrun --help"`)
	case l.shell:
		l.spec.Args = []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh")}
	}
	return nil
}

// inheritFiles takes over the caller's descriptors, so that they reach the
// command under their own numbers and reach nothing else that cgrun starts.
func (l *launch) inheritFiles() error {
	fds, err := proc.Inherited()
	if err != nil {
		return fmt.Errorf("list the inherited descriptors: %w", err)
	}
	l.spec.Files = make(map[int]*os.File, len(fds))
	for _, fd := range fds {
		syscall.CloseOnExec(fd)
		l.spec.Files[fd] = os.NewFile(uintptr(fd), "descriptor "+strconv.Itoa(fd))
		l.inherited = append(l.inherited, l.spec.Files[fd])
	}
	return nil
}

// complete derives the rest of the spec from the options.
func (l *launch) complete() (err error) {
	s := &l.spec
	l.completeHistory()
	if l.backend != "auto" {
		s.Scope.Backend = scope.Backend(l.backend)
	}
	if l.user != "" || l.group != "" {
		if s.User, err = runner.LookupUser(l.user, l.group); err != nil {
			return err
		}
	}
	if s.Env, err = runner.Environment(os.Environ(), l.sandbox.allowed(l.envAllow), append(s.User.Environ(), l.env...)); err != nil {
		return err
	}
	if err := l.completeStreams(); err != nil {
		return err
	}
	for i := range s.Sidecars {
		s.Sidecars[i].Stdout, s.Sidecars[i].Stderr = s.Stdout, s.Stderr
	}
	return l.sandbox.apply(s)
}

func (l *launch) completeHistory() {
	if l.history && !l.dryRun {
		l.spec.History = report.DefaultHistory()
	}
}

func (l *launch) completeStreams() error {
	s := &l.spec
	s.StopOnOverflow = l.overflow == "stop"
	if !l.json && s.Capture == 0 && !s.Strict && !s.StopOnOverflow {
		s.Stdout, s.Stderr = os.Stdout, os.Stderr
	}
	switch l.tty {
	case "always":
		s.Terminal = runner.TerminalAlways
	case "never":
		s.Terminal = runner.TerminalNever
	default:
		s.Terminal = runner.TerminalAuto
	}
	switch l.stdin {
	case "", "inherit":
		s.Stdin = os.Stdin
	case "null":
	default:
		return l.supplyInput()
	}
	return nil
}
