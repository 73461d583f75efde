package testhost

import (
	"runtime"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Fault makes one system call fail with Errno, whenever its argument number Arg, counted from 1,
// has Value in its low 32 bits. With an Arg of 0 the call always fails.
type Fault struct {
	Call  uint32
	Arg   int
	Value uint32
	Errno syscall.Errno
	// Fatal kills the process with SIGSYS instead.
	Fatal bool
}

// WithFault runs body on a thread of its own, on which the kernel injects the fault. Processes that
// body starts inherit it; goroutines do not. body must not call t.Fatal.
func WithFault(t testing.TB, fault Fault, body func()) {
	t.Helper()
	failed := make(chan error)
	go func() {
		// The thread is never unlocked, so it ends with the goroutine and takes the filter along.
		runtime.LockOSThread()
		err := fault.Install()
		if err == nil {
			body()
		}
		failed <- err
	}()
	if err := <-failed; err != nil {
		t.Fatalf("installing a seccomp filter: %v", err)
	}
}

// Install injects the fault into the calling thread, which must be locked, and into what it executes.
func (f Fault) Install() error {
	const load, equal = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
	// In struct seccomp_data the call's number is at 0, and the arguments follow from 16.
	offset, value := uint32(8+8*f.Arg), f.Value
	if f.Arg == 0 {
		offset, value = 0, f.Call
	}
	action := unix.SECCOMP_RET_ERRNO | uint32(f.Errno)
	if f.Fatal {
		action = unix.SECCOMP_RET_KILL_PROCESS
	}
	filter := []unix.SockFilter{
		{Code: load},
		{Code: equal, K: f.Call, Jf: 3},
		{Code: load, K: offset},
		{Code: equal, K: value, Jf: 1},
		{Code: unix.BPF_RET, K: action},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}
