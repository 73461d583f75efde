package pidfdgroup

// The kernel discards SIGTSTP in an orphaned process group: one in which no
// member has a parent in another group of the same session. A session leader's
// group always is one, so neither Ctrl-Z nor a program that suspends itself
// would work on its terminal.
//
// With JobControl the gate therefore forks the anchor, a child of the owner
// with a group of its own in the session. The anchor's child, the link, stays
// in the leader's group. Both have every signal blocked, stay in the owner's
// cgroup, and leave when the owner closes their pipe.

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// anchorScript is the anchor's part of a script.
type anchorScript struct {
	// before is the index of the step that the fork precedes; 0 is no anchor.
	before         int
	pipe, terminal uintptr
	// linkSlot is a number that closing spares, for the link's pidfd.
	linkSlot uintptr
	closing  []step
	// root is the path "/". The two go there, so as not to keep a file system busy.
	root uintptr

	// The only variables of the anchor and the link.
	link, group int32
	settled     [2]int32
	poll        unix.PollFd
}

// planAnchor forks the anchor at this point of the script.
func (s *script) planAnchor(pipe, terminal int) {
	slot := claim(map[int]bool{pipe: true, terminal: true}, 0)
	var closing script
	closing.closeAllBut(pipe, terminal, slot)
	s.anchor = anchorScript{before: len(s.steps), pipe: uintptr(pipe), terminal: uintptr(terminal), linkSlot: uintptr(slot), closing: closing.steps, root: s.cString("/")}
}

// fork returns only in the gate, with the anchor's PID. A failure, which costs
// nothing but job control, gives 0.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (a *anchorScript) fork() int32 {
	if sys(unix.SYS_PIPE2, uintptr(unsafe.Pointer(&a.settled)), unix.O_CLOEXEC, 0, 0) < 0 {
		return 0
	}
	pid := sys(unix.SYS_CLONE, unix.CLONE_PARENT|uintptr(unix.SIGCHLD), 0, 0, 0)
	if pid < 0 {
		return 0
	}
	if pid != 0 {
		// The command could stop them while they still held its descriptors.
		sys(unix.SYS_CLOSE, uintptr(a.settled[1]), 0, 0, 0)
		sys(unix.SYS_READ, uintptr(a.settled[0]), uintptr(unsafe.Pointer(&a.group)), 1, 0)
		return int32(pid)
	}
	pid = sys(unix.SYS_CLONE, unix.CLONE_PIDFD|uintptr(unix.SIGCHLD), 0, uintptr(unsafe.Pointer(&a.link)), 0)
	if pid == 0 {
		sys(unix.SYS_CLOSE, a.linkSlot, 0, 0, 0)
		a.awaitOwner()
		// A group that is orphaned while a member is stopped gets SIGHUP.
		sys(unix.SYS_KILL, 0, uintptr(unix.SIGCONT), 0, 0)
	} else if pid > 0 {
		sys(unix.SYS_SETPGID, 0, 0, 0, 0)
		sys(unix.SYS_DUP3, uintptr(a.link), a.linkSlot, 0, 0)
		a.awaitOwner()
		a.beforeExit()
	}
	for {
		sys(unix.SYS_EXIT_GROUP, 0, 0, 0, 0)
	}
}

// awaitOwner closes what the gate had open, and returns when the owner has
// closed the pipe: with no events asked for, poll still reports a hang-up.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (a *anchorScript) awaitOwner() {
	for i := range a.closing {
		sys(unix.SYS_CLOSE_RANGE, a.closing[i].args[0], a.closing[i].args[1], 0, 0)
	}
	sys(unix.SYS_CHDIR, a.root, 0, 0, 0)
	a.poll.Fd = int32(a.pipe)
	sys(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&a.poll)), 1, 0, 0)
}

// beforeExit takes the foreground if the owner wrote a byte, and reaps the link.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (a *anchorScript) beforeExit() {
	group := uintptr(unsafe.Pointer(&a.group))
	if sys(unix.SYS_READ, a.pipe, group, 1, 0) == 1 {
		a.group = int32(sys(unix.SYS_GETPID, 0, 0, 0, 0))
		sys(unix.SYS_IOCTL, a.terminal, unix.TIOCSPGRP, group, 0)
	}
	// A SIGSTOP for the leader's group stops the link too.
	sys(unix.SYS_PIDFD_SEND_SIGNAL, a.linkSlot, uintptr(unix.SIGCONT), 0, 0)
	sys(unix.SYS_WAITID, unix.P_PIDFD, a.linkSlot, 0, unix.WEXITED)
}
