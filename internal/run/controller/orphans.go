package controller

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/internal/run/teardown"
	"github.com/cgrun/cgrun/pkg/reap"
)

// orphanReaper is the controller as a subreaper, in a program that exists for one run.
// It gets the run's processes if the supervisor is lost. Its methods accept nil.
type orphanReaper struct {
	reaper *reap.Reaper
	// onlyTheRuns means that every orphan must be the run's. That is not so for a PID 1,
	// or for a program that had children before.
	onlyTheRuns bool
	// stopReaping returns once the background goroutine, if any, has let go of reaper.
	stopReaping func()
}

func startOrphanReaper() (*orphanReaper, error) {
	_, noChild := pidfd.PeekAny()
	reaper, err := reap.Start()
	if err != nil {
		return nil, err
	}
	return &orphanReaper{reaper: reaper, onlyTheRuns: errors.Is(noChild, unix.ECHILD) && os.Getpid() != 1, stopReaping: func() {}}, nil
}

// spare keeps a child of cgrun's own from counting as an orphan. If that fails, the
// reaper may take the child's status, which would only have explained its loss.
func (o *orphanReaper) spare(pid int) {
	if o != nil {
		_ = o.reaper.Spare(pid)
	}
}

func (o *orphanReaper) reapInBackground() {
	if o == nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = o.reaper.Run(ctx)
	}()
	o.stopReaping = func() {
		cancel()
		<-done
	}
}

// pauseFor calls work, which may run a helper such as git. The reaper would take that for an
// orphan, and reap it before work has its status.
func (o *orphanReaper) pauseFor(work func()) {
	if o != nil {
		o.stopReaping()
		defer o.reapInBackground()
	}
	work()
}

// forTeardown returns the reaper for a teardown to kill its orphans with. If some of them may
// be strangers it returns nil, and only reaps the dead in the background.
func (o *orphanReaper) forTeardown() teardown.Reaper {
	if o == nil {
		return nil
	}
	o.stopReaping()
	if !o.onlyTheRuns {
		o.reapInBackground()
		return nil
	}
	return o.reaper
}

func (o *orphanReaper) close() {
	if o != nil {
		o.stopReaping()
		_ = o.reaper.Close()
	}
}
