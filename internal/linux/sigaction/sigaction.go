// Package sigaction reads, sets and catches signals without the Go runtime.
//
// The os/signal package is not enough for a program that stands in for another.
// It never delivers PROF or the signals 32 to 34, crashes on a SEGV that was
// sent with sigqueue, and cannot tell a URG or a PIPE that somebody sent from
// one that this process caused. [Catch] and [Discard] therefore put a small
// handler, written in assembly, in front of the runtime's.
package sigaction

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Action is the kernel's struct sigaction, on amd64 and arm64. The zero value is
// the default action.
type Action struct{ Handler, _, _, _ uint64 }

const (
	// Ignore is the Handler SIG_IGN.
	Ignore = 1
	// SetSize is the size of the kernel's signal set, which its calls ask for.
	SetSize = 8
	// Last is the highest signal number.
	Last = 64
)

// A Set is a set of signals. Bit n-1 is signal n, as in the kernel.
type Set uint64

const (
	// All is every signal that can be caught.
	All = ^Set(1<<(unix.SIGKILL-1) | 1<<(unix.SIGSTOP-1))
	// Faults are the signals by which the kernel reports a bad instruction.
	Faults = Set(1<<(unix.SIGILL-1) | 1<<(unix.SIGTRAP-1) | 1<<(unix.SIGBUS-1) | 1<<(unix.SIGFPE-1) | 1<<(unix.SIGSEGV-1) | 1<<(unix.SIGSYS-1))
)

// Of returns the set of the given signals.
func Of(signals ...syscall.Signal) (set Set) {
	for _, sig := range signals {
		set |= 1 << (sig - 1)
	}
	return set
}

// Has reports whether sig is in the set.
func (s Set) Has(sig syscall.Signal) bool { return s&Of(sig) != 0 }

// Mask blocks or unblocks the set on the calling thread, and returns the signals
// that were blocked before. The argument is unix.SIG_BLOCK or unix.SIG_UNBLOCK.
func (s Set) Mask(how int) Set {
	var old unix.Sigset_t
	_ = unix.PthreadSigmask(how, &unix.Sigset_t{Val: [16]uint64{uint64(s)}}, &old) // It fails only for a bad "how".
	return Set(old.Val[0])
}

// Swap sets a signal's action, unless action is nil, and returns the one before.
// It does nothing to a signal that does not exist or cannot be caught.
func Swap(sig syscall.Signal, action *Action) (old Action) {
	_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(action)), uintptr(unsafe.Pointer(&old)), SetSize, 0, 0)
	return old
}
