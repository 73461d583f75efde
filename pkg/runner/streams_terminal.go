package runner

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/linux/proc"
)

// freezeTime bounds the wait for processes that are stuck in the kernel. They
// freeze when they come out.
const freezeTime = time.Second

// Suspend freezes the whole run and gives the caller's terminal back, until
// [Process.Resume]. The idle clock waits; the Timeout does not. Where the cgroup
// layer is waived, it stops only the main command's group.
//
// The library handles no signal. A program that runs a command on its user's
// terminal calls Suspend, and then stops itself, at SIGTSTP and when Paused
// ticks; Resume at every SIGCONT; and Resize at SIGWINCH.
func (p *Process) Suspend() error {
	return p.withStreams(func(s *streamSet) error {
		if s.suspended {
			return nil
		}
		s.suspended = true
		s.clock.Pause()
		if s.terminal != nil {
			s.terminal.Suspend()
		}
		if p.payload() == nil {
			return p.Signal(syscall.SIGSTOP)
		}
		ctx, cancel := context.WithTimeout(context.Background(), freezeTime)
		defer cancel()
		return p.payload().Freeze(ctx)
	})
}

// Resume takes the caller's terminal again and, if the run is suspended, thaws
// it and sends the main command's group SIGCONT.
func (p *Process) Resume() error {
	return p.withStreams(func(s *streamSet) error {
		if s.terminal != nil {
			s.terminal.Resume()
		}
		if !s.suspended {
			return nil
		}
		s.suspended = false
		select {
		case <-s.paused:
		default:
		}
		defer s.clock.Resume()
		err := p.Signal(syscall.SIGCONT)
		if p.payload() != nil {
			err = errors.Join(err, p.payload().Thaw())
		}
		return err
	})
}

// Resize tells the main command that the caller's terminal has a new size.
func (p *Process) Resize() error {
	return p.withStreams(func(s *streamSet) error {
		if !s.attended {
			return p.Signal(syscall.SIGWINCH)
		}
		s.terminal.Resize()
		return nil
	})
}

// Paused ticks when the main command is stopped on its pty, by Ctrl-Z or by a
// signal. It stays so until it gets SIGCONT, as from Suspend and Resume.
func (p *Process) Paused() <-chan struct{} {
	if p.streams == nil {
		return nil
	}
	return p.streams.paused
}

// watchPauses passes on the supervisor's news of a stopped leader, unless the
// stop was Suspend's own or has been undone since.
func (s *streamSet) watchPauses() {
	for {
		select {
		case <-s.over:
			return
		case <-s.p.paused:
		}
		s.mu.Lock()
		if stat, err := proc.ReadStat(s.p.groups[0].PID); !s.suspended && err == nil && stat.State == 'T' {
			select {
			case s.paused <- struct{}{}:
			default:
			}
		}
		s.mu.Unlock()
	}
}

// Interrupted reports whether Ctrl-C has raised a SIGINT on the main command's
// pty. The caller's own process group did not get that signal.
func (p *Process) Interrupted() bool {
	return p.streams != nil && p.streams.terminal != nil && p.streams.terminal.Interrupted()
}

// withStreams keeps the run's cgroups open during op: they are closed after the
// streams.
func (p *Process) withStreams(op func(*streamSet) error) error {
	s := p.streams
	if s == nil {
		return os.ErrProcessDone
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return os.ErrProcessDone
	}
	return op(s)
}
