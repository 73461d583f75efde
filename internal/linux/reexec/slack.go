package reexec

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// roleSlack is the timer slack that a role starts with, in nanoseconds. While Go
// code runs, the runtime's monitor thread wakes every 20 µs plus its slack, and
// starts a thread for each system call that it finds under way. With the usual
// slack that is a sixth of a supervisor's processor time.
const roleSlack = 1_000_000

// TimerSlack is the calling thread's, in nanoseconds.
func TimerSlack() int {
	slack, _ := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0)
	return slack
}

// WithTimerSlack calls start on a thread with that slack, which the processes
// that it starts inherit.
func WithTimerSlack(slack int, start func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	set := func(slack int) { _ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(slack), 0, 0, 0) }
	defer set(TimerSlack())
	set(slack)
	start()
}
