package jobctl

import (
	"os"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/sigaction"
	"github.com/cgrun/cgrun/pkg/runner"
)

// stopSignals are the signals that stop a process and can be caught.
const stopSignals = sigaction.Set(1<<(unix.SIGTSTP-1) | 1<<(unix.SIGTTIN-1) | 1<<(unix.SIGTTOU-1))

// control suspends, resumes and resizes the run and this process together. That
// takes time, so it has a goroutine of its own and other signals do not wait.
type control struct {
	// changed ticks when a request is added.
	changed chan struct{}

	mu      sync.Mutex
	pending requests
}

// requests are what the shell and the terminal have asked for.
type requests struct {
	resize, resume bool
	// stop is a stop signal that no CONT has followed. Its Signal is 0 otherwise.
	stop sigaction.Event
}

// request notes a signal and reports true, if the signal concerns job control.
func (c *control) request(event sigaction.Event) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch sig := event.Signal; {
	case sig == syscall.SIGWINCH:
		c.pending.resize = true
	case sig == syscall.SIGCONT:
		c.pending.resume, c.pending.stop = true, sigaction.Event{}
	case stopSignals.Has(sig):
		c.pending.stop = event
	default:
		return false
	}
	tick(c.changed)
	return true
}

// take returns the pending requests and forgets them.
func (c *control) take() (taken requests) {
	c.mu.Lock()
	defer c.mu.Unlock()
	taken, c.pending = c.pending, requests{}
	return taken
}

// follow carries out requests for as long as this process lives, since it can
// still be stopped while it prints the result. The run's errors are dropped: they
// say that it is over.
func (c *control) follow(p *runner.Process) {
	// keyPassedOn is set after a Ctrl-Z that reached this process's whole group and
	// then went on to the pty.
	keyPassedOn := false
	for {
		select {
		case <-p.Paused():
			// The command has stopped on its pty. Without a shell, nobody would
			// continue this process.
			if _, hasShell := foregroundGroup(); hasShell || keyPassedOn {
				c.suspend(p, syscall.SIGTSTP, !keyPassedOn)
			}
			keyPassedOn = false
		case <-c.changed:
			asked := c.take()
			if asked.resize {
				_ = p.Resize()
			}
			if asked.resume {
				keyPassedOn = false
				resume(p)
			}
			switch stop := asked.stop; {
			case stop.Signal == 0, isStale(stop):
			case stop.Signal == syscall.SIGTSTP && stop.FromKernel && p.SignalForeground(stop.Signal) == nil:
				// The command may tidy up first, or be a shell that stops a job of its
				// own. If it stops, Paused will tick.
				keyPassedOn = true
			default:
				c.suspend(p, stop.Signal, false)
			}
		}
	}
}

// isStale reports whether stop is the terminal's answer to a read or write from the background,
// in a job that is in the foreground by now. A thread that was stopped on its way into the
// handler reports its signal only after the CONT.
func isStale(stop sigaction.Event) bool {
	if !stop.FromKernel || stop.Signal == syscall.SIGTSTP {
		return false
	}
	group, _ := foregroundGroup()
	return group == unix.Getpgrp()
}

// resume passes on a CONT that did not end a suspension of this package's.
func resume(p *runner.Process) {
	select {
	case <-p.Paused(): // The CONT is about to undo that stop.
	default:
	}
	_ = p.Resume()
	_ = p.Signal(syscall.SIGCONT)
}

// suspend freezes the run and stops this process with sig, until both are
// continued. Unlike STOP, sig does nothing where no shell is left to continue the
// process, and the run then goes on too.
//
// With wholeJob the rest of this process's group stops as well, as it would have
// if the key had not been relayed to the pty.
func (c *control) suspend(p *runner.Process, sig syscall.Signal, wholeJob bool) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// The signal is made pending on this thread first, and takes effect when it is
	// unblocked. The kernel discards it if a CONT comes in between.
	only := sigaction.Of(sig)
	wasBlocked := only.Mask(unix.SIG_BLOCK) & only
	defer wasBlocked.Mask(unix.SIG_BLOCK)
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), sig)
	if c.continuedAlready() {
		only.Mask(unix.SIG_UNBLOCK) // The handler drops what this process sent.
		return
	}

	_ = p.Suspend()
	caught := sigaction.Swap(sig, &sigaction.Action{})
	if wholeJob {
		_ = unix.Kill(0, sig)
	}
	only.Mask(unix.SIG_UNBLOCK)
	sigaction.Swap(sig, &caught)

	c.forgetServed()
	_ = p.Resume()
}

// continuedAlready reports whether a CONT has cancelled the stop that is about to
// be carried out.
func (c *control) continuedAlready() bool {
	sigaction.Flush()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pending.resume
}

// forgetServed drops the requests that a finished suspension has answered: the
// CONT that ended it, and the stop signals that came before.
func (c *control) forgetServed() {
	sigaction.Flush()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.pending.resume {
		c.pending.stop = sigaction.Event{}
	}
	c.pending.resume = false
}
