package main

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/sigaction"
	"github.com/cgrun/cgrun/pkg/runner"
)

// job has the signals by which the user's shell and terminal control cgrun.
type job struct{ resized, suspended, continued chan os.Signal }

// catchJobSignals comes before the launch, since the command runs before that returns.
func catchJobSignals() job {
	catch := func(sig syscall.Signal) chan os.Signal {
		caught := make(chan os.Signal, 1)
		// The command inherits an ignored signal. Go does not tell which of these are.
		if !sigaction.Ignored(sig) {
			signal.Notify(caught, sig)
		}
		return caught
	}
	return job{catch(syscall.SIGWINCH), catch(syscall.SIGTSTP), catch(syscall.SIGCONT)}
}

// follow makes the run and cgrun one job of the user's shell. It outlives the
// run, since Go cannot give SIGTSTP its default action back, and so drops errors.
func (j job) follow(p *runner.Process) {
	// Whatever the command has inherited, cgrun needs this one.
	signal.Notify(j.continued, syscall.SIGCONT)
	resume := func() {
		select {
		case <-j.suspended: // SIGCONT cancels the stops that came before it.
		default:
		}
		_ = p.Resume()
	}
	suspend := func(wholeJob bool) {
		_ = p.Suspend()
		stopUntilContinued(wholeJob)
		resume()
	}
	// Go keeps no order among signals, and a stop too few does less harm than one too many.
	if len(j.continued) > 0 {
		resume()
	}
	for {
		select {
		case <-j.resized:
			_ = p.Resize()
		case <-j.continued:
			_ = p.Resume()
		case <-j.suspended:
			suspend(false)
		case <-p.Paused():
			if _, hasShell := foregroundGroup(); hasShell {
				suspend(true)
			}
		}
	}
}

// foregroundGroup reads the foreground of cgrun's controlling terminal, if that
// is its standard input or output.
func foregroundGroup() (group int, ok bool) {
	for fd := range 2 {
		if group, err := unix.IoctlGetUint32(fd, unix.TIOCGPGRP); err == nil {
			return int(group), true
		}
	}
	return 0, false
}

// shareInterrupt gives the script that called cgrun the Ctrl-C that ended the
// command. The key went to the pty, so the script would otherwise carry on.
func shareInterrupt(p *runner.Process) {
	if !p.Interrupted() {
		return
	}
	status := p.Wait().Status
	died := status.Signal == "SIGINT" || status.ExitCode != nil && *status.ExitCode == 128+int(syscall.SIGINT)
	if group, ok := foregroundGroup(); died && ok && group == unix.Getpgrp() {
		interruptRestOfJob()
	}
}

// stopUntilContinued stops cgrun by SIGTSTP, which unlike SIGSTOP does nothing
// where no shell is left to continue it. With wholeJob, the rest of the job
// stops too, as it would have if the key had not gone to the pty.
func stopUntilContinued(wholeJob bool) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	old := sigaction.Swap(syscall.SIGTSTP, &sigaction.Action{})
	defer sigaction.Swap(syscall.SIGTSTP, &old)
	// A signal for this very thread takes effect as it is unblocked. It is pending
	// before the shell sees any of the job stop, so a quick "fg" discards it.
	stop := unix.Sigset_t{Val: [16]uint64{1 << (syscall.SIGTSTP - 1)}}
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &stop, nil)
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), syscall.SIGTSTP)
	if wholeJob {
		_ = unix.Kill(0, syscall.SIGTSTP)
	}
	_ = unix.PthreadSigmask(unix.SIG_UNBLOCK, &stop, nil)
}

// interruptRestOfJob signals cgrun's own process group, but not cgrun.
func interruptRestOfJob() {
	old := sigaction.Swap(syscall.SIGINT, &sigaction.Action{Handler: sigaction.Ignore})
	_ = unix.Kill(0, syscall.SIGINT)
	sigaction.Swap(syscall.SIGINT, &old)
}
