package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"

	"github.com/cgrun/cgrun/internal/config"
	"github.com/cgrun/cgrun/internal/config/profile"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/jobctl"
	"github.com/cgrun/cgrun/internal/linux/proc"
	"github.com/cgrun/cgrun/internal/run/detach"
	"github.com/cgrun/cgrun/internal/run/record"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

// A verb is a subcommand that starts something.
type verb int

const (
	runVerb verb = iota
	openVerb
	execVerb
)

// launch is one use of "cgrun run", "cgrun open" or "cgrun exec".
type launch struct {
	verb verb
	// implied are the settings that the verb stands for.
	implied []config.Setting
	// given and command are the flags and the other words of the command line.
	given   []config.Setting
	command []string
	// target is the run that "exec" names, if it names one.
	target *string
	// asShell gives a step its caller's variables, in place of its run's.
	asShell bool
	// Run is what they come to, together with the configuration files.
	config.Run

	// inherited are cgrun's copies of the caller's descriptors from 3 up.
	inherited map[int]*os.File
	// job is nil until foreground catches signals.
	job *jobctl.Job
	// printing keeps the run's record from being final until deliver has returned.
	printing record.Printing
	// log is the file of --log, once it is open.
	log *os.File
	// finished is the report, once finish has it.
	finished *report.Report
}

func (l *launch) run() error {
	if l.given = slices.Concat(l.implied, l.given); l.verb == execVerb {
		return l.exec()
	}
	if l.detachesAtOnce() {
		return l.launchDetached()
	}
	caller, err := thisProcess()
	if err != nil {
		return l.refuseUnbuilt(err)
	}
	l.inherited = caller.Files
	if l.Run, err = config.Build(l.request(caller)); err != nil {
		return l.refuse(err)
	}
	// The launcher of a detached run leaves the warnings to its controller.
	if !l.Detach || l.DryRun || detach.IsController() {
		warn(l.Warnings)
	}
	switch {
	case l.DryRun:
		return l.printPlan()
	case l.Detach && !detach.IsController():
		return l.launchDetached()
	}
	start := l.foreground
	if l.Detach {
		start = l.controlDetached
	}
	return l.inTurn(func() error { return l.withLog(start) })
}

// warn prints warnings now, since the run that they are about may last long.
func warn(warnings []string) {
	var lines []string
	for _, warning := range warnings {
		lines = append(lines, "warning: "+warning)
	}
	if len(lines) > 0 {
		jobctl.SurviveBrokenPipes()
		say(lastWait, lines...)
	}
}

func (l *launch) request(caller config.Caller) config.Request {
	return config.Request{Command: l.command, Open: l.verb == openVerb, Settings: l.given, Store: profile.DefaultStore(), Caller: caller}
}

// refuse reports an error that was found before the launch.
func (l *launch) refuse(err error) error {
	jobctl.SurviveBrokenPipes()
	return l.finish(runner.Refuse(l.Spec, err))
}

// refuseFlags reports a command line that could not be parsed.
func (l *launch) refuseFlags(err error) error {
	return l.refuseUnbuilt(fault.Tag(report.CodeInvalid, fault.None, err))
}

// refuseUnbuilt reports an error that was found before the settings were read.
// It reads them now, since they say where the refusal goes.
func (l *launch) refuseUnbuilt(err error) error {
	build := config.BuildRefused
	if l.verb == execVerb {
		build = config.BuildRefusedStep
	}
	l.Run = build(l.request(config.Caller{Stdin: os.Stdin, Stdout: os.Stdout}))
	return l.refuse(err)
}

// configuredSpec is the spec of a plain run under the configuration files.
func configuredSpec() (runner.Spec, error) {
	caller, unlisted := thisProcess()
	run, err := config.Build(config.Request{DefaultCommand: []string{"true"}, Store: profile.DefaultStore(), Caller: caller})
	return run.Spec, cmp.Or(unlisted, err)
}

// thisProcess returns what a command can inherit from cgrun's caller. It marks
// the further descriptors close-on-exec, so that they reach the command under
// their own numbers and reach nothing else that cgrun starts.
func thisProcess() (config.Caller, error) {
	fds, err := proc.Inherited()
	if err != nil {
		return config.Caller{}, fmt.Errorf("list the inherited descriptors: %w", err)
	}
	files := make(map[int]*os.File, len(fds))
	for _, fd := range fds {
		syscall.CloseOnExec(fd)
		files[fd] = os.NewFile(uintptr(fd), "descriptor "+strconv.Itoa(fd))
	}
	return config.Caller{Environ: os.Environ(), Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Files: files}, nil
}
