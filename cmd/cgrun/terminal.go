package main

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/sigaction"
	"github.com/cgrun/cgrun/pkg/runner"
)

// followTerminal makes the run and cgrun one job of the user's shell. Call end
// when the run is over. It drops errors: they mean that the run has just ended.
func followTerminal(p *runner.Process) (end func()) {
	resized, suspended, continued := make(chan os.Signal, 1), make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	signal.Notify(continued, syscall.SIGCONT)
	// Go does not tell whether this signal was inherited as ignored.
	if !sigaction.Ignored(syscall.SIGTSTP) {
		signal.Notify(suspended, syscall.SIGTSTP)
	}
	suspend := func(wholeJob bool) {
		_ = p.Suspend()
		stopUntilContinued(wholeJob)
		select {
		case <-suspended: // SIGCONT cancels the stops that came before it.
		default:
		}
		_ = p.Resume()
	}
	// This outlives the run: Go cannot give SIGTSTP its default action back.
	go func() {
		for {
			select {
			case <-resized:
				_ = p.Resize()
			case <-continued:
				_ = p.Resume()
			case <-suspended:
				suspend(false)
			case <-p.Paused():
				if _, hasShell := foregroundGroup(); hasShell {
					suspend(true)
				}
			}
		}
	}()
	return func() { shareInterrupt(p) }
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
		signalRestOfJob(syscall.SIGINT)
	}
}

// stopUntilContinued stops cgrun by SIGTSTP, which unlike SIGSTOP does nothing
// where no shell is left to continue it. With wholeJob, the rest of the job
// stops too, as it would have if the key had not gone to the pty.
func stopUntilContinued(wholeJob bool) {
	if wholeJob {
		signalRestOfJob(syscall.SIGTSTP)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	old := sigaction.Swap(syscall.SIGTSTP, &sigaction.Action{})
	// A signal for this very thread takes effect before the call returns.
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), syscall.SIGTSTP)
	sigaction.Swap(syscall.SIGTSTP, &old)
}

// signalRestOfJob signals cgrun's own process group, but not cgrun.
func signalRestOfJob(sig syscall.Signal) {
	old := sigaction.Swap(sig, &sigaction.Action{Handler: sigaction.Ignore})
	_ = unix.Kill(0, sig)
	sigaction.Swap(sig, &old)
}
