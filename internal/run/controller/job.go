package controller

import (
	"context"
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/linux/proc"
	"github.com/cgrun/cgrun/internal/run/stdio"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

// freezeTime bounds the wait for processes that are stuck in the kernel. They freeze
// when they come out.
const freezeTime = time.Second

// job lets the caller suspend, resume and resize a run, as a shell does with a job.
// Its exported methods are documented on runner.Process.
type job struct {
	tree *ownedTree
	// stopNews ticks when the supervisor says that a signal has stopped the main leader,
	// and paused passes that on to the caller.
	stopNews, paused chan struct{}
	over             chan struct{}
	// streams is nil until start, which comes before the caller gets the run.
	streams *stdio.Set

	// mu is held throughout each operation, so that close waits for one that is under way.
	mu        sync.Mutex
	suspended bool
}

func newJob(tree *ownedTree) *job {
	return &job{tree: tree, stopNews: make(chan struct{}, 1), paused: make(chan struct{}, 1), over: make(chan struct{})}
}

func (j *job) start(streams *stdio.Set) {
	j.streams = streams
	if streams.Terminal() != nil {
		go j.relayStops()
	}
}

func (j *job) Suspend() error {
	return j.whileLive(func() error {
		if j.suspended {
			return nil
		}
		j.suspended = true
		j.streams.IdleClock().Pause()
		if terminal := j.streams.Terminal(); terminal != nil {
			terminal.Suspend()
		}
		if j.tree.payload() == nil {
			return j.tree.signalGroup(syscall.SIGSTOP)
		}
		ctx, cancel := context.WithTimeout(context.Background(), freezeTime)
		defer cancel()
		return j.tree.payload().Freeze(ctx)
	})
}

func (j *job) Resume() error {
	return j.whileLive(func() error {
		if terminal := j.streams.Terminal(); terminal != nil {
			terminal.Resume()
		}
		if !j.suspended {
			return nil
		}
		j.suspended = false
		select {
		case <-j.paused:
		default:
		}
		defer j.streams.IdleClock().Resume()
		err := j.tree.signalGroup(syscall.SIGCONT)
		if j.tree.payload() != nil {
			err = errors.Join(err, j.tree.payload().Thaw())
		}
		return err
	})
}

func (j *job) Resize() error {
	return j.whileLive(func() error {
		if j.streams.Resize() {
			return nil
		}
		return j.tree.signalGroup(syscall.SIGWINCH)
	})
}

func (j *job) SignalForeground(sig syscall.Signal) error {
	return j.tree.withMainGroup(func(pidfdgroup.Group) error { return j.streams.SignalForeground(sig) })
}

func (j *job) Paused() <-chan struct{} { return j.paused }

func (j *job) Interrupted() bool {
	return j.streams != nil && j.streams.Terminal() != nil && j.streams.Terminal().Interrupted()
}

// leaderStopped takes the supervisor's news, and never blocks.
func (j *job) leaderStopped() { tick(j.stopNews) }

// relayStops tells the caller that the leader has stopped, unless that was Suspend's
// doing or has been undone since.
func (j *job) relayStops() {
	for {
		select {
		case <-j.over:
			return
		case <-j.stopNews:
		}
		j.mu.Lock()
		if stat, err := proc.ReadStat(j.tree.groups[0].PID); !j.suspended && err == nil && stat.State == 'T' {
			tick(j.paused)
		}
		j.mu.Unlock()
	}
}

func tick(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// whileLive calls op unless the run is over.
func (j *job) whileLive(op func() error) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if isClosed(j.over) {
		return os.ErrProcessDone
	}
	return op()
}

// close must come before the streams and the tree are closed.
func (j *job) close() {
	j.mu.Lock()
	defer j.mu.Unlock()
	close(j.over)
}
