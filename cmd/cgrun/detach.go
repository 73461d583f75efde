package main

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/config"
	"github.com/cgrun/cgrun/internal/jobctl"
	"github.com/cgrun/cgrun/internal/run/detach"
	"github.com/cgrun/cgrun/internal/state/runlog"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

// defaultLogBytes bounds a detached run's log where --capture does not.
const defaultLogBytes = 16 << 20

// detachesAtOnce says that the flags alone ask for a detached run. The
// controller is then the only one to read files, some of which may be pipes.
func (l *launch) detachesAtOnce() bool {
	return config.IsOn(l.given, "detach") && !config.IsOn(l.given, "dry-run") && !detach.IsController()
}

// runDetached runs twice: in the launcher, which returns once the command has
// started, and in the controller that it leaves behind.
func (l *launch) runDetached() error {
	if detach.IsController() {
		return l.controlDetached()
	}
	for fd := range l.Spec.Files {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFD, 0) // The controller inherits them in turn.
	}
	output, status, err := detach.Launch()
	if err != nil {
		return l.refuse(err)
	}
	_, err = os.Stdout.Write(output)
	return cmp.Or[error](err, exitStatus(status))
}

func (l *launch) controlDetached() error {
	s := &l.Spec
	job, err := jobctl.Catch()
	if err != nil {
		return l.refuse(err)
	}

	// The record is how "cgrun wait" learns the status, so it is always kept.
	s.ID, s.Detached, s.History = runner.NewID(), true, report.DefaultHistory()
	s.Scope.ID = s.ID
	leave, err := detach.Move(job.Context(), &s.Scope)
	if err != nil {
		return l.refuse(err)
	}
	log := l.attachLog()
	defer func() {
		leave()
		if log != nil {
			_ = log.Close()
		}
	}()
	launcher, err := detach.Withdraw()
	if err != nil {
		return l.refuse(err)
	}
	if l.Stdin == "inherit" {
		s.Stdin = launcher.Stdin
	}
	p, err := job.Start(*s)
	if err != nil {
		if log != nil {
			log.Remove()
		}
		return cmp.Or(launcher.Failed(), l.finish(p.Wait()))
	}
	for _, f := range l.inherited {
		_ = f.Close()
	}
	if l.Stdin != "inherit" {
		_ = launcher.Stdin.Close()
	}
	if launcher.Started(l.announcement()) != nil {
		p.Stop()
	}
	return exitStatus(p.Wait().ExitStatus())
}

// attachLog sends every command's output to the run's log. A log that cannot be
// made does not stop the run.
func (l *launch) attachLog() (log *runlog.Writer) {
	s := &l.Spec
	err := errors.New("you have no home directory")
	if s.History != nil {
		log, err = runlog.Create(*s.History, s.ID, cmp.Or(s.Capture, defaultLogBytes))
	}
	output := io.Discard
	if err == nil {
		output = log
	} else {
		complain("warning: the output will be lost, since no log can be kept: " + err.Error())
	}
	if !s.StopOnOverflow {
		s.Capture = 0
	}
	s.Stdout, s.Stderr = output, output
	for i := range s.Sidecars {
		s.Sidecars[i].Stdout, s.Sidecars[i].Stderr = output, output
	}
	if l.Stdin == "" {
		s.Stdin = nil
	}
	return log
}

func (l *launch) announcement() []byte {
	if !l.JSON {
		return []byte(l.Spec.ID + "\n")
	}
	var b bytes.Buffer
	_ = printJSON(&b, map[string]string{"id": l.Spec.ID}) // A buffer takes any write.
	return b.Bytes()
}
