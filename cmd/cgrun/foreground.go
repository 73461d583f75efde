package main

import (
	"context"

	"github.com/cgrun/cgrun/internal/jobctl"
	"github.com/cgrun/cgrun/internal/service"
)

// foreground runs the command and stands in for it: signals go on to it, and
// its end becomes cgrun's.
func (l *launch) foreground() error {
	ctx := context.Background()
	if l.printsAfterwards() {
		ctx = l.printing.Attach(ctx)
	}
	job, err := jobctl.Catch(ctx)
	if err != nil {
		return l.refuse(err)
	}
	l.job = job
	// A service's sockets are meant for the command, even in a sandbox.
	for fd, file := range l.inherited {
		if service.IsListenFD(fd) {
			l.Spec.Files[fd] = file
		}
	}
	if _, err := job.Start(l.Spec); err == nil {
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
