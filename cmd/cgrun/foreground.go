package main

import (
	"context"

	"github.com/cgrun/cgrun/internal/jobctl"
	"github.com/cgrun/cgrun/internal/service"
	"github.com/cgrun/cgrun/pkg/runner"
)

// foreground starts the run and waits for it.
func (l *launch) foreground() error {
	// A service's sockets are meant for the command, even in a sandbox.
	for fd, file := range l.inherited {
		if service.IsListenFD(fd) {
			l.Spec.Files[fd] = file
		}
	}
	return l.standIn(func() (*runner.Process, error) { return l.startRun(l.Spec) })
}

func (l *launch) startRun(spec runner.Spec) (*runner.Process, error) {
	if l.verb == openVerb {
		return l.job.Open(spec)
	}
	return l.job.Start(spec)
}

// standIn has start begin a run or a step as l.job, and stands in for its command: signals
// go on to it, and its end becomes cgrun's.
func (l *launch) standIn(start func() (*runner.Process, error)) error {
	ctx := context.Background()
	if l.printsAfterwards() && l.verb != execVerb {
		ctx = l.printing.Attach(ctx)
	}
	job, err := jobctl.Catch(l.withProgress(ctx))
	if err != nil {
		return l.refuse(err)
	}
	l.job = job
	if _, err := start(); err == nil {
		// A pipe's other end sees end of file when the command closes its copy.
		for _, f := range l.inherited {
			_ = f.Close()
		}
	}
	result := job.Wait()
	err = l.finish(result)
	if sig := job.FatalSignal(result); sig != 0 {
		jobctl.DieOf(sig)
	}
	return err
}
