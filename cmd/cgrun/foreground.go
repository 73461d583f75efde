package main

import (
	"syscall"

	"github.com/cgrun/cgrun/internal/jobctl"
	"github.com/cgrun/cgrun/pkg/report"
)

// foreground runs the command and stands in for it: signals go on to it, and
// its end becomes cgrun's.
func (l *launch) foreground() error {
	job, err := jobctl.Catch()
	if err != nil {
		return l.refuse(err)
	}
	l.job = job
	if _, err := job.Start(l.Spec); err == nil {
		// A pipe's other end sees end of file when the command closes its copy.
		for _, f := range l.inherited {
			_ = f.Close()
		}
	}
	result := job.Wait()
	err = l.finish(result)
	// A shell stops its loop for a command that dies of INT, but not for one that
	// exits with 130.
	if result.Outcome == report.Signaled && result.ExitStatus() == 128+int(syscall.SIGINT) {
		jobctl.DieOf(syscall.SIGINT)
	}
	return err
}
