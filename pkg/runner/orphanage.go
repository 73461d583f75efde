package runner

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/pkg/reap"
)

// An orphanage is the controller as a subreaper; see Spec.Subreaper. Its methods
// accept nil.
type orphanage struct {
	reaper *reap.Reaper
	// exclusive means that every orphan is the run's. Strangers come to a PID 1,
	// and from children that the program had before.
	exclusive bool
	// untend returns once the reaper is the caller's to use again.
	untend func()
}

func openOrphanage() (*orphanage, error) {
	_, noChild := pidfd.PeekAny()
	reaper, err := reap.Start()
	if err != nil {
		return nil, err
	}
	return &orphanage{reaper: reaper, exclusive: errors.Is(noChild, unix.ECHILD) && os.Getpid() != 1, untend: func() {}}, nil
}

// spare keeps a child of cgrun's own from counting as an orphan. At worst the
// reaper takes its status, which only explains a loss.
func (o *orphanage) spare(pid int) {
	if o != nil {
		_ = o.reaper.Spare(pid)
	}
}

// tend reaps in the background, sparing the supervisor.
func (o *orphanage) tend(supervisor int) {
	if o == nil {
		return
	}
	o.spare(supervisor)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = o.reaper.Run(ctx)
	}()
	o.untend = func() {
		cancel()
		<-done
	}
}

// living reaps the dead, and lists the living orphans if they are the run's.
func (o *orphanage) living() (pids []int) {
	if o == nil {
		return nil
	}
	o.untend()
	_, _ = o.reaper.Reap()
	if o.exclusive {
		pids, _ = o.reaper.Orphans()
	}
	return pids
}

func (o *orphanage) close() {
	if o != nil {
		o.untend()
		_ = o.reaper.Close()
	}
}
