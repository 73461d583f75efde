// Package sigaction reads and sets signal actions behind the Go runtime's back.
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
)

// Swap sets a signal's action, unless action is nil, and returns the one before.
// It does nothing to a signal that does not exist or cannot be caught.
func Swap(sig syscall.Signal, action *Action) (old Action) {
	_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(action)), uintptr(unsafe.Pointer(&old)), SetSize, 0, 0)
	return old
}

// Ignored reports whether this process ignores sig.
func Ignored(sig syscall.Signal) bool { return Swap(sig, nil).Handler == Ignore }
