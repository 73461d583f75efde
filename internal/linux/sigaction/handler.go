package sigaction

// The handler is in handler_amd64.s and handler_arm64.s. It does this:
//
//	if the kernel raised the signal {
//		if it is in aboutThisProcess { goto runtime }
//		slot = sig + Last
//	} else {
//		if this process sent it { goto runtime }
//		slot = sig
//	}
//	arrivals[slot].order = the next value of clock
//	arrivals[slot].count++
//	add one to the eventfd wakeFD
//	if it is not in sharedWithRuntime { return }
//	runtime:
//	if previous[sig] is a function { jump to it }
//
// The kernel names a process as the sender of the PIPE and the XFSZ that its own
// writes raise, so those count as sent by this process.

import (
	"os"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// aboutThisProcess are the signals by which the kernel reports on this
	// process's own instructions, children and processor time.
	aboutThisProcess = Faults | 1<<(unix.SIGCHLD-1) | 1<<(unix.SIGXCPU-1) | 1<<(unix.SIGVTALRM-1) | 1<<(unix.SIGPROF-1) //nolint:unused // Only the assembly reads it.
	// sharedWithRuntime go to the runtime whoever sent them. The kernel may merge
	// a CHLD that was sent with a real one. It also drops the sender of the
	// runtime's own URG if the user has no room for queued signals.
	sharedWithRuntime = Set(1<<(unix.SIGCHLD-1) | 1<<(unix.SIGURG-1)) //nolint:unused // Only the assembly reads it.
)

// The handler's variables.
var (
	ownPID int32 //nolint:unused // Only the assembly reads it.
	// wakeFD is -1 until the first Catch. The handler's write then fails.
	wakeFD int32 = -1 //nolint:unused // Only the assembly reads it.
	// previous has the handler that each signal had before it was taken over.
	previous [Last + 1]uint64
	clock    uint32 //nolint:unused // Only the assembly uses it.
	arrivals [2*Last + 1]struct{ order, count atomic.Uint32 }
)

// takenOver is the Set of the signals that have the handler.
var takenOver atomic.Uint64

// handlerAddress returns the address of the handler, which only the kernel calls.
func handlerAddress() uint64

// takeOver installs the handler for the signals that do not have it yet.
func takeOver(signals Set) {
	ownPID = int32(os.Getpid()) //nolint:gosec // A PID is a C int.
	// The runtime's own action has the flags, the mask and the way of returning
	// that its handler needs when ours jumps to it.
	action := Swap(unix.SIGSEGV, nil)
	action.Handler = handlerAddress()
	signals &^= Set(takenOver.Load())
	for sig := syscall.Signal(1); sig <= Last; sig++ {
		if signals.Has(sig) {
			// The handler may run as soon as it is installed, and needs this.
			previous[sig] = Swap(sig, nil).Handler
			Swap(sig, &action)
		}
	}
	takenOver.Or(uint64(signals))
}

// Discard makes this process immune to every signal that it can catch, for the
// rest of its life. A real fault still crashes it, and os/signal still delivers
// CHLD but nothing else.
func Discard() { takeOver(All) }
