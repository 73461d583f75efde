package jobctl

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/sigaction"
	"github.com/cgrun/cgrun/pkg/runner"
)

// endingSignals ask a whole job to end, where the others ask one program to do
// something.
const endingSignals = sigaction.Set(1<<(unix.SIGINT-1) | 1<<(unix.SIGQUIT-1) | 1<<(unix.SIGHUP-1) | 1<<(unix.SIGABRT-1))

// endsJob reports whether sig asks this job to end. One that the caller ignores,
// as nohup ignores HUP, does not.
func endsJob(sig syscall.Signal) bool {
	return sig == syscall.SIGTERM || endingSignals.Has(sig) && !sigaction.Ignored(sig)
}

// forward passes a signal on to the command. That includes one which the caller
// ignores: the command starts with it ignored too, but may install a handler.
func forward(p *runner.Process, event sigaction.Event) {
	sig, err := event.Signal, errors.ErrUnsupported
	if event.FromKernel && (sig == syscall.SIGINT || sig == syscall.SIGQUIT) {
		// A key raised it. If the command is a shell, the key is meant for its job.
		err = p.SignalForeground(sig)
	}
	switch {
	case err == nil:
	case endingSignals.Has(sig) && !sigaction.Ignored(sig):
		err = p.Signal(sig)
	default:
		// The command's children may have no handler for it, and would die.
		err = p.SignalLeader(sig)
	}
	// If the run waits for what the command left behind, nothing else would let
	// Ctrl-C end that wait.
	if errors.Is(err, os.ErrProcessDone) && endsJob(sig) {
		p.Stop()
	}
}

// shareInterrupt gives the script that called cgrun the Ctrl-C that ended the
// command. If the key was relayed to the command's pty, the script did not get
// the signal, and would carry on.
func shareInterrupt(p *runner.Process, result *runner.Result) {
	died := result.Signal == "SIGINT" || result.ExitCode != nil && *result.ExitCode == 128+int(syscall.SIGINT)
	if !died || !p.Interrupted() {
		return
	}
	if group, ok := foregroundGroup(); ok && group == unix.Getpgrp() {
		// This process is in the group too, and still has its report to print.
		old := sigaction.Swap(syscall.SIGINT, &sigaction.Action{Handler: sigaction.Ignore})
		_ = unix.Kill(0, syscall.SIGINT)
		sigaction.Swap(syscall.SIGINT, &old)
	}
}

// foregroundGroup returns the foreground process group of this process's
// controlling terminal, if one of the standard streams is that terminal.
func foregroundGroup() (group int, ok bool) {
	for fd := range 3 {
		if group, err := unix.IoctlGetUint32(fd, unix.TIOCGPGRP); err == nil {
			return int(group), true
		}
	}
	return 0, false
}

// ignoredAtStart returns those of the signals that cgrun's caller ignores.
func ignoredAtStart(signals sigaction.Set) (ignored sigaction.Set) {
	for sig := syscall.Signal(1); sig <= sigaction.Last; sig++ {
		if signals.Has(sig) && sigaction.Ignored(sig) {
			ignored |= sigaction.Of(sig)
		}
	}
	return ignored
}
