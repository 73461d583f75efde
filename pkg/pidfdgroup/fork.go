package pidfdgroup

// The gate is a plain fork with one thread, so it fits in pids.max 1, adds
// nothing to the payload's peaks, and has no Go runtime for the command's
// environment to upset.
//
// The fork has a copy of this process's memory but none of its other threads.
// Its code may not allocate, grow its stack, write a pointer or take a signal:
// hence the directives, the raw system calls and the prepared script.

import (
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/sigaction"
)

// A message is what a gate says: the index of a step that failed or one of the events
// below, and the PID of its anchor. After a failure, a second packet has its subject,
// which is the name of the step or of the program.
type message struct{ step, errno, anchor int32 }

const (
	eventWaiting = -1 - iota
	eventTimedOut
	eventAbandoned
	eventExecFailed
	eventFilterFailed
)

const (
	releaseWord = 'G'
	maxSubject  = 4096

	statusRefused     = 125
	statusCannotExec  = 126
	statusNotFound    = 127
	messageSize       = unsafe.Sizeof(message{})
	cloneArgsSize     = unsafe.Sizeof(cloneArgs{})
	allSignalsBlocked = ^uint64(0)
)

// cloneArgs is the kernel's struct clone_args.
type cloneArgs struct {
	flags, pidfd, _, _, exitSignal, _, _, _, _, _, cgroup uint64
}

// cloneCall returns the call that forks a gate, in the directory cgroup unless that is
// -1, and writes the gate's pidfd to fd.
func (s *script) cloneCall(cgroup int, fd *int32) step {
	// Container runtimes often forbid clone3, so it is used only where needed.
	if cgroup < 0 {
		return step{trap: unix.SYS_CLONE, args: [4]uintptr{unix.CLONE_PIDFD | uintptr(unix.SIGCHLD), 0, pin(s, fd)}}
	}
	return step{trap: unix.SYS_CLONE3, args: [4]uintptr{pin(s, &cloneArgs{
		flags:      unix.CLONE_PIDFD | unix.CLONE_INTO_CGROUP,
		pidfd:      uint64(pin(s, fd)),
		exitSignal: uint64(unix.SIGCHLD),
		cgroup:     uint64(cgroup),
	}), cloneArgsSize}}
}

// fork makes the call, and has the child carry out the script.
func (s *script) fork(call step) (pid int, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var all, old unix.Sigset_t
	all.Val[0] = allSignalsBlocked
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &old); err != nil {
		return 0, err
	}
	child := s.clone(&call)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &old, nil)
	if child < 0 {
		return 0, syscall.Errno(-child)
	}
	return child, nil
}

// sys makes a system call and returns its result, or the negated errno. With
// one result the callers' frames stay small enough for nosplit even when built
// for a debugger.
//
//go:nosplit
//go:norace
//go:nocheckptr
func sys(trap, a, b, c, d uintptr) int {
	result, _, errno := syscall.RawSyscall6(trap, a, b, c, d, 0, 0)
	if errno != 0 {
		return -int(errno)
	}
	return int(result)
}

// clone returns only in the parent.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (s *script) clone(call *step) int {
	pid := sys(call.trap, call.args[0], call.args[1], call.args[2], 0)
	if pid != 0 {
		return pid
	}
	if s.subreaper != nil {
		s.subreaper.forkGate()
	}
	status := uintptr(statusRefused)
	if s.prepare(0, s.anchor.before) {
		// A call from prepare would be too deep for an unoptimised build.
		if s.anchor.before > 0 {
			s.message.anchor = s.anchor.fork()
		}
		if s.prepare(s.anchor.before, len(s.steps)) && s.wait() {
			s.writePID()
			s.beginExec()
			status = s.exec()
		}
	}
	s.say()
	for {
		sys(unix.SYS_EXIT_GROUP, status, 0, 0, 0)
		// A seccomp filter has denied that call, and no filter can deny a crash.
		*s.nowhere = 0
	}
}

//go:nosplit
//go:norace
//go:nocheckptr
func (s *script) say() {
	sys(unix.SYS_SENDTO, s.socket, uintptr(unsafe.Pointer(&s.message)), messageSize, unix.MSG_NOSIGNAL)
	if s.subjectSize > 0 {
		sys(unix.SYS_SENDTO, s.socket, s.subject, s.subjectSize, unix.MSG_NOSIGNAL)
	}
}

//go:nosplit
//go:norace
//go:nocheckptr
func (s *script) prepare(from, to int) bool {
	for i := from; i < to; i++ {
		next := &s.steps[i]
		if result := sys(next.trap, next.args[0], next.args[1], next.args[2], next.args[3]); result < 0 {
			s.message.step, s.message.errno = int32(i), int32(-result)
			s.subject, s.subjectSize = uintptr(unsafe.Pointer(unsafe.StringData(next.name))), uintptr(len(next.name))
			return false
		}
	}
	return true
}

// wait reports whether the owner said the word in time. With every signal
// blocked, neither call can give EINTR.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (s *script) wait() bool {
	s.message.step = eventWaiting
	s.say()
	s.poll.Fd, s.poll.Events = int32(s.socket), unix.POLLIN
	ready := sys(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&s.poll)), 1, uintptr(unsafe.Pointer(&s.timeout)), 0)
	if ready != 1 {
		s.message.step = eventTimedOut
		return false
	}
	n := sys(unix.SYS_READ, s.socket, uintptr(unsafe.Pointer(&s.word)), 1, 0)
	s.message.step = eventAbandoned
	return n == 1 && s.word == releaseWord
}

// writePID fills in the variables that hold the gate's own PID.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (s *script) writePID() {
	for _, value := range s.pidValues {
		pid, digits := uint(sys(unix.SYS_GETPID, 0, 0, 0, 0)), uint(0)
		for rest := pid; rest > 0; rest /= 10 {
			digits++
		}
		// The condition also spares the bounds check, whose failure needs a stack.
		for i := digits - 1; i < pidDigits; i-- {
			value[i] = '0' + byte(pid%10)
			pid /= 10
		}
	}
}

// beginExec is apart from exec, whose frame would be too large for an unoptimised build.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (s *script) beginExec() {
	if s.noExec {
		sys(unix.SYS_EXIT_GROUP, 0, 0, 0, 0)
	}
	s.subject, s.subjectSize = uintptr(unsafe.Pointer(unsafe.StringData(s.program))), uintptr(min(len(s.program), maxSubject))
	sys(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&s.blocked)), 0, sigaction.SetSize)
	s.message.step, s.message.errno = eventExecFailed, int32(unix.ENOENT)
}

// exec searches as execvp does, and returns a shell's status for the failure.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (s *script) exec() uintptr {
	for _, path := range s.programs {
		errno := s.installFilters(path)
		if s.message.step == eventFilterFailed {
			return statusRefused
		}
		if errno == 0 {
			errno = syscall.Errno(-sys(unix.SYS_EXECVE, path, s.argv, s.envp, 0))
		}
		if errno == unix.ENOEXEC && s.isText(path) {
			s.shellArgv[1] = path
			sys(unix.SYS_EXECVE, s.shell, uintptr(unsafe.Pointer(&s.shellArgv[0])), s.envp, 0)
		}
		if s.searching {
			// As in a shell, what cannot be seen is not found, even if it is a
			// directory of PATH that this user may not enter.
			if sys(unix.SYS_FACCESSAT, workingDirectory, path, unix.F_OK, 0) < 0 {
				continue
			}
		}
		s.message.errno = int32(errno)
		if errno != unix.EACCES {
			break
		}
	}
	if s.message.errno == int32(unix.ENOENT) {
		return statusNotFound
	}
	return statusCannotExec
}

// installFilters installs the seccomp filters, provided that path can be
// executed. A filter may deny the calls that search PATH and that report a
// failure, so they wait until the search has found something.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (s *script) installFilters(path uintptr) syscall.Errno {
	if len(s.filters) == 0 || s.filtered {
		return 0
	}
	result := sys(unix.SYS_FACCESSAT, workingDirectory, path, unix.X_OK, 0)
	// A range would make the frame too large for an unoptimised build.
	for i := 0; i < len(s.filters) && result >= 0; i++ {
		if result = sys(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, s.filters[i], 0); result < 0 {
			s.message.step, s.message.errno = eventFilterFailed, int32(-result)
		}
	}
	if result < 0 {
		return syscall.Errno(-result)
	}
	s.filtered = true
	return 0
}

// workingDirectory is AT_FDCWD as a system call's argument.
const workingDirectory = ^uintptr(-unix.AT_FDCWD - 1)

// isText tells a script without "#!" from a binary for another machine, as
// shells do: its first line has no NUL byte.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (s *script) isText(path uintptr) bool {
	fd := sys(unix.SYS_OPENAT, workingDirectory, path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	n := sys(unix.SYS_READ, uintptr(fd), uintptr(unsafe.Pointer(&s.head)), uintptr(len(s.head)), 0)
	if n < 0 {
		return false
	}
	for i := 0; i < n && s.head[i] != '\n'; i++ {
		if s.head[i] == 0 {
			return false
		}
	}
	return true
}
