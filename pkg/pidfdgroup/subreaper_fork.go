package pidfdgroup

// A command can have a subreaper of its own. Like the gate, that is a plain fork
// that makes only raw system calls, under the rules at the top of fork.go. It forks
// the gate, sends its holder the pidfds, and then reaps until it has no child left.

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// subreaperNews is one packet from a subreaper to its holder.
type subreaperNews struct {
	kind int32
	// code and status are the kernel's si_code and si_status for the leader. For
	// newsFailed, status is an errno, and the packet goes on with a text.
	code, status int32
}

const (
	// newsForked comes with the descriptors in subreaperRights.
	newsForked = iota + 1
	newsFailed
	newsLeader
	newsEmpty

	newsSize = unsafe.Sizeof(subreaperNews{})
)

// subreaperRights is a control message that passes descriptors. anchor is the pipe of
// the job-control processes, and is sent only if there are any.
type subreaperRights struct {
	header                          unix.Cmsghdr
	subreaper, leader, gate, anchor int32
}

// childInfo is the kernel's siginfo_t for SIGCHLD, on 64-bit machines.
type childInfo struct {
	_, _, code, _  int32
	pid, _, status int32
	_              [100]byte
}

// childStopped is CLD_STOPPED.
const childStopped = 5

// subreaperScript is the subreaper's part of a script.
type subreaperScript struct {
	socket, name uintptr
	// clone is the call that forks the gate, and writes its pidfd into rights.
	clone   step
	closing []step
	message unix.Msghdr
	data    unix.Iovec
	rights  subreaperRights

	// The subreaper's only variables.
	news  subreaperNews
	child childInfo
}

// ForkSubreaper starts c at its gate, as the child of a new subreaper, for the
// holder of the [Subreaper] that socket came from. It does not wait: every result,
// failures too, goes to that holder, who may be another process. The subreaper is the
// caller's child to reap; its PID is returned, or 0 if none was started.
//
// With migrate, the gate moves into c.Cgroup after its birth, which is slower and works
// on more hosts. It always does if it has JobControl.
func ForkSubreaper(socket *os.File, c Command, migrate bool) (pid int) {
	pid, err := forkSubreaper(int(socket.Fd()), &c, migrate || c.anchored())
	if err != nil {
		errno, _ := errors.AsType[syscall.Errno](err)
		news := subreaperNews{kind: newsFailed, status: int32(errno)}
		packet := slices.Concat((*[newsSize]byte)(unsafe.Pointer(&news))[:], []byte(err.Error()))
		_ = unix.Sendto(int(socket.Fd()), packet, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT, nil)
	}
	return pid
}

func forkSubreaper(socket int, c *Command, migrate bool) (int, error) {
	if err := c.check(); err != nil {
		return 0, err
	}
	cgroup, procs := -1, -1
	if c.Cgroup != nil {
		cgroup = int(c.Cgroup.Fd())
	}
	if cgroup >= 0 && migrate {
		var err error
		if procs, err = openProcs(cgroup); err != nil {
			return 0, err
		}
		defer unix.Close(procs)
		cgroup = -1
	}
	ends, err := gateSockets()
	if err != nil {
		return 0, err
	}
	defer unix.Close(ends[0])
	defer unix.Close(ends[1])
	r := &subreaperScript{socket: uintptr(socket), rights: subreaperRights{gate: int32(ends[0])}}
	passed := 3
	anchor, anchorEnd := newAnchor(c)
	if anchor != nil {
		defer anchor.pipe.Close()
		defer unix.Close(anchorEnd)
		r.rights.anchor, passed = int32(anchor.pipe.Fd()), 4
	}

	s := newScript(c, ends[1], procs, anchorEnd)
	defer s.pins.Unpin()
	s.subreaper = r
	r.plan(s, cgroup, passed)
	pid, err := s.fork(step{trap: unix.SYS_CLONE, args: [4]uintptr{uintptr(unix.SIGCHLD)}})
	if err != nil {
		return 0, fmt.Errorf("cannot start a process: %w", err)
	}
	return pid, nil
}

func (r *subreaperScript) plan(s *script, cgroup, passed int) {
	pin(s, r)
	r.name, r.clone = s.cString("cgrun-reaper"), s.cloneCall(cgroup, &r.rights.leader)
	var closing script
	closing.closeAllBut(int(r.socket))
	r.closing = closing.steps

	r.rights.header = unix.Cmsghdr{Level: unix.SOL_SOCKET, Type: unix.SCM_RIGHTS}
	r.rights.header.SetLen(unix.CmsgLen(4 * passed))
	r.data = unix.Iovec{Base: (*byte)(unsafe.Pointer(&r.news)), Len: uint64(newsSize)}
	r.message = unix.Msghdr{Iov: &r.data, Iovlen: 1, Control: (*byte)(unsafe.Pointer(&r.rights))}
	r.message.SetControllen(unix.CmsgSpace(4 * passed))
}

// forkGate is the life of a subreaper. It returns only in the gate. Every signal stays
// blocked, so only KILL and STOP have any effect on it.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (r *subreaperScript) forkGate() {
	sys(unix.SYS_PRCTL, unix.PR_SET_NAME, r.name, 0, 0)
	result := sys(unix.SYS_PRCTL, unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0)
	if result >= 0 {
		result = sys(unix.SYS_PIDFD_OPEN, uintptr(sys(unix.SYS_GETPID, 0, 0, 0, 0)), 0, 0, 0)
		r.rights.subreaper = int32(result)
	}
	if result >= 0 {
		if result = sys(r.clone.trap, r.clone.args[0], r.clone.args[1], r.clone.args[2], 0); result == 0 {
			return
		}
	}
	if result < 0 {
		r.say(newsFailed, 0, int32(-result))
	} else {
		// If this cannot be sent, the gate sees its socket close, and runs nothing.
		r.news.kind = newsForked
		sys(unix.SYS_SENDMSG, r.socket, uintptr(unsafe.Pointer(&r.message)), unix.MSG_NOSIGNAL, 0)
		for i := range r.closing {
			sys(unix.SYS_CLOSE_RANGE, r.closing[i].args[0], r.closing[i].args[1], 0, 0)
		}
		for leader := int32(result); ; {
			// This process has no children but the command's, so it may wait for any.
			if result = sys(unix.SYS_WAITID, unix.P_ALL, 0, uintptr(unsafe.Pointer(&r.child)), unix.WEXITED|unix.WSTOPPED|unix.WALL); result < 0 {
				break
			}
			if r.child.pid == leader {
				r.say(newsLeader, r.child.code, r.child.status)
				if r.child.code != childStopped {
					leader = 0 // An orphan may get its number.
				}
			}
		}
		if result == -int(unix.ECHILD) {
			r.say(newsEmpty, 0, 0)
		}
	}
	for {
		sys(unix.SYS_EXIT_GROUP, 0, 0, 0, 0)
	}
}

//go:nosplit
//go:norace
//go:nocheckptr
func (r *subreaperScript) say(kind, code, status int32) {
	r.news.kind, r.news.code, r.news.status = kind, code, status
	sys(unix.SYS_SENDTO, r.socket, uintptr(unsafe.Pointer(&r.news)), newsSize, unix.MSG_NOSIGNAL)
}
