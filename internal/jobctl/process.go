package jobctl

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/sigaction"
)

// dumpingSignals make the Go runtime print its stacks and exit with 2.
const dumpingSignals = sigaction.Faults | 1<<(unix.SIGQUIT-1) | 1<<(unix.SIGABRT-1) | 1<<(unix.SIGSTKFLT-1)

// DieQuietly makes signals such as QUIT and SEGV end this process as they end any
// other, without a dump of Go's stacks. It holds until [Catch]. A real fault
// still gives the dump.
func DieQuietly() {
	// It fails only for want of a descriptor, which whatever follows will report.
	_ = sigaction.Catch(dumpingSignals, func(event sigaction.Event) {
		DieOf(event.Signal)
		os.Exit(128 + int(event.Signal))
	})
}

// DieOf ends this process by sig, and leaves no core file. It returns if sig
// cannot end the process, as none can end a PID 1.
func DieOf(sig syscall.Signal) {
	if os.Getpid() == 1 || stopSignals.Has(sig) || sig == syscall.SIGSTOP {
		return
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // At worst there is a core file.
	sigaction.Swap(sig, &sigaction.Action{})
	sigaction.Of(sig).Mask(unix.SIG_UNBLOCK)
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), sig)
}

// SurviveBrokenPipes makes a write to a closed stdout or stderr fail with EPIPE.
// Go would otherwise end the process.
func SurviveBrokenPipes() {
	// To ignore the signal would make the command ignore it too.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
}
