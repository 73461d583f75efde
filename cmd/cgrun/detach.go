package main

import (
	"bytes"
	"context"
	"os"

	"github.com/cgrun/cgrun/internal/config"
	"github.com/cgrun/cgrun/internal/jobctl"
	"github.com/cgrun/cgrun/internal/run/detach"
)

// detachesAtOnce reports whether the flags alone ask for a detached run. The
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
	launcher, err := detach.Launch(l.Spec.Files)
	if err != nil {
		return l.refuse(err)
	}
	jobctl.SurviveBrokenPipes()
	status, err := launcher.Wait(os.Stdout)
	if err != nil && status == statusNotClean {
		say(noticeWait, err.Error()+`; see "cgrun list --all"`)
	} else if err != nil {
		say(noticeWait, err.Error())
	}
	return exitStatus(status)
}

func (l *launch) controlDetached() error {
	job, err := jobctl.Catch(context.Background())
	if err != nil {
		return l.refuse(err)
	}
	if l.job = job; l.Stdin == "" {
		l.Spec.Stdin = nil
	}
	result, started := detach.Control(job.Context(), detach.Job{
		Spec: l.Spec, Start: l.startRun, Inherited: l.inherited, Announcement: l.announcement,
		Warn: func(err error) { complain("warning: " + err.Error()) },
	})
	if !started {
		return l.finish(result)
	}
	return exitStatus(result.ExitStatus())
}

func (l *launch) announcement(id string) []byte {
	if !l.JSON {
		return []byte(id + "\n")
	}
	var b bytes.Buffer
	_ = printJSON(&b, map[string]string{"id": id}) // A buffer takes any write.
	return b.Bytes()
}
