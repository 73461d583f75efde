package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/internal/config"
	"github.com/cgrun/cgrun/internal/control"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/jobctl"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

func newExecCommand(commandLine []string) *cobra.Command {
	cmd := (&launch{verb: execVerb}).newCommand(commandLine, &cobra.Command{
		Use:   "exec [RUN] [flags] -- COMMAND [ARG...]",
		Short: "Run a further command in a live run, with its own limits and proof",
		Long: `Run a command as a step of a live run. A step has its own process group,
subreaper and cgroup, and so its own ceilings, timeout and verdict. Its
environment, user, directory and sandbox are the run's. If this process dies,
the step is torn down. The exit status is as for "cgrun run".

Without RUN, the step goes into the run that the caller is part of.`,
		Example: `  cgrun exec $id --timeout 60 --memory 1G --json -- go test ./...
  cgrun exec $id --detach -- npm run dev
  cgrun exec $id -- bash`,
	})
	cmd.ValidArgsFunction = func(cmd *cobra.Command, named []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(named) > 0 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		return completeRuns(true)(cmd, named, typed)
	}
	return cmd
}

// exec carries out "cgrun exec".
func (l *launch) exec() error {
	caller, err := thisProcess()
	var id string
	if err == nil && l.target != nil {
		id, err = liveRunID(*l.target)
	}
	if err != nil {
		return l.refuseUnbuilt(err)
	}
	l.inherited = caller.Files
	if l.Run, err = config.BuildStep(id, l.request(caller)); err != nil {
		return l.refuse(err)
	}
	if warn(l.Warnings); l.asShell {
		l.Step.Env, l.Step.OnlyEnv = append(caller.Environ, l.Step.Env...), true
	}
	run, err := runner.Connect(id)
	switch {
	case err != nil:
		return l.refuse(err)
	case l.Detach:
		return l.execDetached(run)
	}
	return l.withLog(func() error {
		return l.standIn(func() (*runner.Process, error) { return l.job.StartStep(run, *l.Step) })
	})
}

// execDetached returns once the step has started. If its name cannot be printed, nobody
// could find the step, so it is stopped.
func (l *launch) execDetached(run *runner.Control) error {
	jobctl.SurviveBrokenPipes()
	step, err := run.StartStep(context.Background(), *l.Step)
	if err != nil {
		return l.finish(step.Wait())
	}
	if _, err := os.Stdout.Write(l.announcement(step.ID())); err != nil {
		step.Stop()
		say(noticeWait, append(failures(&step.Wait().Report), fmt.Sprintf("cannot print the step's name: %v; the step was stopped", err))...)
		if step.Wait().ExitStatus() == statusNotClean {
			return exitStatus(statusNotClean)
		}
		return exitStatus(statusRefused)
	}
	return nil
}

// liveRunID returns the id by which to reach the run that name means. Only the id of one of
// the caller's own runs needs no search.
func liveRunID(name string) (string, error) {
	if control.Reaches(name) {
		return name, nil
	}
	r, err := findRun(name)
	if err == nil {
		err = r.CheckTakesSteps()
	}
	if _, explained := errors.AsType[*report.Error](err); err != nil && !explained {
		err = fault.Tag(report.CodeNotFound, fault.ID, err)
	}
	return r.ID, err
}

// connectTo reaches the live run that the only name means, or without a name the caller's own.
func connectTo(names []string) (*runner.Control, error) {
	var id string
	var err error
	if len(names) > 0 {
		id, err = liveRunID(names[0])
	}
	run, unreached := runner.Connect(id)
	return run, cmp.Or(err, unreached)
}
