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

// launchDetached starts this command line again as a controller in the background, and
// returns once its command has started.
func (l *launch) launchDetached() error {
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
	l.addToLog(noticeWait, notices(&result.Report))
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
