package controller

import (
	"os"
	"sync"
	"syscall"

	"github.com/cgrun/cgrun/internal/channel"
	"github.com/cgrun/cgrun/internal/linux/proc"
	"github.com/cgrun/cgrun/internal/run/stdio"
)

// jobProcesses are what a job acts on: a run's ownedTree, or the remoteStep of a step.
type jobProcesses interface {
	signalGroup(sig syscall.Signal) error
	// whileLeaderLives calls op, and gives os.ErrProcessDone if the leader had ended.
	whileLeaderLives(op func() error) error
	leaderIsStopped() bool
	freeze() error
	thaw() error
}

func isStopped(pid int) bool {
	stat, err := proc.ReadStat(pid)
	return err == nil && stat.State == 'T'
}

// job lets the caller suspend, resume and resize a run or a step, as a shell does with a job.
// Its exported methods are documented on runner.Process.
type job struct {
	processes jobProcesses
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

func newJob(processes jobProcesses) *job {
	return &job{processes: processes, stopNews: make(chan struct{}, 1), paused: make(chan struct{}, 1), over: make(chan struct{})}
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
		return j.processes.freeze()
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
		return j.processes.thaw()
	})
}

func (j *job) Resize() error {
	return j.whileLive(func() error {
		if j.streams.Resize() {
			return nil
		}
		return j.processes.signalGroup(syscall.SIGWINCH)
	})
}

func (j *job) SignalForeground(sig syscall.Signal) error {
	return j.processes.whileLeaderLives(func() error { return j.streams.SignalForeground(sig) })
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
		if !j.suspended && j.processes.leaderIsStopped() {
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
	if channel.IsClosed(j.over) {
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
