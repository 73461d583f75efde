package runner

import (
	"sync"
	"syscall"

	"github.com/cgrun/cgrun/internal/run/controller"
)

// Process is a run or a step in progress. Its methods are safe for concurrent use, and
// do no harm once it is over. It ends and cleans up whether or not anyone waits.
//
// For a step, what the methods say of the run and its main command holds for the step and
// its command. The steps that its Control starts go below it.
type Process struct {
	*Control
	run  running
	wait func() *Result
}

// running is a *controller.Run or a *controller.StepRun.
type running interface {
	ID() string
	Wait() *controller.Result
	Stop()
	Signal(sig syscall.Signal) error
	SignalLeader(sig syscall.Signal) error
	SignalForeground(sig syscall.Signal) error
	Suspend() error
	Resume() error
	Resize() error
	Paused() <-chan struct{}
	Interrupted() bool
}

// newProcess also returns the error of a command that did not start.
func newProcess(run running, control *Control, started bool) (*Process, error) {
	p := &Process{Control: control, run: run, wait: sync.OnceValue(func() *Result { return newResult(run.Wait()) })}
	if !started {
		return p, p.Wait().Err()
	}
	return p, nil
}

// ID is the run's id, which its commands find in CGRUN_ID. A step's is RUN/N, where N is
// the number that it finds in CGRUN_STEP.
func (p *Process) ID() string { return p.run.ID() }

// Wait returns when the run is over and its report is stored.
func (p *Process) Wait() *Result { return p.wait() }

// Stop begins the teardown, with the outcome stopped. It does not wait.
func (p *Process) Stop() { p.run.Stop() }

// Signal sends sig to the main command's process group. If its leader had ended
// already, the other members still get it, and the error is os.ErrProcessDone.
// SIGHUP also thaws a frozen run.
func (p *Process) Signal(sig syscall.Signal) error { return p.run.Signal(sig) }

// SignalLeader sends sig to the main command's first process alone. Once that
// has ended, the error is os.ErrProcessDone.
func (p *Process) SignalLeader(sig syscall.Signal) error { return p.run.SignalLeader(sig) }

// SignalForeground sends SIGINT, SIGQUIT or SIGTSTP to the job in the foreground
// of the main command's pty, as the key for that signal would. The error is
// errors.ErrUnsupported if the command has no pty that stands for a terminal of
// the caller's, and os.ErrProcessDone once its first process has ended.
func (p *Process) SignalForeground(sig syscall.Signal) error { return p.run.SignalForeground(sig) }

// Suspend freezes the whole run and gives the caller's terminal back, until
// [Process.Resume]. The idle clock waits; the Timeout does not. Where the cgroup
// layer is waived, it stops only the main command's group.
//
// The library handles no signal. A program that runs a command on its user's
// terminal calls Suspend, and then stops itself, at SIGTSTP and when Paused
// ticks; Resume at every SIGCONT; and Resize at SIGWINCH.
func (p *Process) Suspend() error { return p.run.Suspend() }

// Resume takes the caller's terminal again and, if the run is suspended, thaws
// it and sends the main command's group SIGCONT.
func (p *Process) Resume() error { return p.run.Resume() }

// Resize tells the main command that the caller's terminal has a new size.
func (p *Process) Resize() error { return p.run.Resize() }

// Paused ticks when the main command is stopped on its pty, by Ctrl-Z or by a
// signal. It stays so until it gets SIGCONT, as from Suspend and Resume.
func (p *Process) Paused() <-chan struct{} { return p.run.Paused() }

// Interrupted reports whether Ctrl-C has raised a SIGINT on the main command's
// pty. The caller's own process group did not get that signal.
func (p *Process) Interrupted() bool { return p.run.Interrupted() }
