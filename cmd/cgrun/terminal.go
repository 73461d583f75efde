package main

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/pkg/runner"
)

// followTerminal makes the run and cgrun one job of the user's shell. Call stop
// when the run is over. It drops errors: they mean that the run has just ended.
func followTerminal(p *runner.Process) (stop func()) {
	resized, suspended, continued := make(chan os.Signal, 1), make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	signal.Notify(continued, syscall.SIGCONT)
	// Go does not tell whether this signal was inherited as ignored.
	if swapAction(syscall.SIGTSTP, nil).handler != sigIgnore {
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
	old := swapAction(syscall.SIGTSTP, &sigaction{})
	// A signal for this very thread takes effect before the call returns.
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), syscall.SIGTSTP)
	swapAction(syscall.SIGTSTP, &old)
}

// signalRestOfJob signals cgrun's own process group, but not cgrun.
func signalRestOfJob(sig syscall.Signal) {
	old := swapAction(sig, &sigaction{handler: sigIgnore})
	_ = unix.Kill(0, sig)
	swapAction(sig, &old)
}

// sigaction is the kernel's struct, on amd64 and arm64. Zero is the default
// action.
type sigaction struct{ handler, _, _, _ uint64 }

const sigIgnore = 1

// swapAction sets a signal's action, unless action is nil, behind the Go
// runtime's back, and returns the one before.
func swapAction(sig syscall.Signal, action *sigaction) (old sigaction) {
	const sigsetSize = 8
	// It fails only for a signal that does not exist or cannot be caught.
	_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(action)), uintptr(unsafe.Pointer(&old)), sigsetSize, 0, 0)
	return old
}
