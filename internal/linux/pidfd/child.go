package pidfd

import (
	"context"
	"errors"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// childInfo is the kernel's siginfo_t for SIGCHLD, on 64-bit machines.
type childInfo struct {
	_, _, code, _ int32
	pid           int32
	_             uint32
	status        int32
	_             [100]byte
}

// The values of childInfo.code.
const (
	childExited = 1
	childKilled = 2
	childDumped = 3
)

// waitid never blocks. It sees children with any exit signal, and gives ECHILD
// if none matches.
func waitid(idType, id, options int) (childInfo, error) {
	var info childInfo
	err := unix.Waitid(idType, id, (*unix.Siginfo)(unsafe.Pointer(&info)), options|unix.WNOHANG|unix.WALL, nil)
	return info, os.NewSyscallError("waitid", err)
}

func (h *Handle) waitid(options int) (info childInfo, err error) {
	err = h.Use(func(fd int) (err error) {
		info, err = waitid(unix.P_PIDFD, fd, options)
		return err
	})
	return info, err
}

// Reap collects the process, a child of this one, if it has exited.
func (h *Handle) Reap() (status syscall.WaitStatus, exited bool, err error) {
	info, err := h.waitid(unix.WEXITED)
	if err != nil || info.pid == 0 {
		return 0, false, err
	}
	return WaitStatus(info.code, info.status), true, nil
}

// WaitStatus converts the si_code and si_status of a child that has ended.
func WaitStatus(code, siStatus int32) syscall.WaitStatus {
	status := syscall.WaitStatus(siStatus)
	switch code {
	case childExited:
		status <<= 8
	case childDumped:
		status |= 0x80
	case childKilled:
	}
	return status
}

// Discard closes the handle on a child that is bound to end. One that is slow to
// is reaped in the background, so that a caller who gave up leaves no zombie.
func (h *Handle) Discard() {
	if _, exited, err := h.Reap(); exited || err != nil {
		_ = h.Close()
		return
	}
	go func() {
		_ = h.Wait(context.Background())
		_, _, _ = h.Reap()
		_ = h.Close()
	}()
}

// Stopped reports, once for each stop, that a signal stopped the process, a
// child of this one.
func (h *Handle) Stopped() bool {
	info, err := h.waitid(unix.WSTOPPED)
	return err == nil && info.pid != 0
}

// IsChild reports whether the process is an unreaped child of this one.
func (h *Handle) IsChild() (bool, error) {
	_, err := h.waitid(unix.WEXITED | unix.WNOWAIT)
	if errors.Is(err, unix.ECHILD) {
		return false, nil
	}
	return err == nil, err
}

// PeekAny returns the number of some child that has exited, without reaping
// it, or 0 if all are alive. It gives ECHILD if this process has no child.
func PeekAny() (int, error) {
	info, err := waitid(unix.P_ALL, 0, unix.WEXITED|unix.WNOWAIT)
	return int(info.pid), err
}

// Peek reports whether the child with this number has exited, without reaping
// it. It gives ECHILD if the number is not a child's.
func Peek(pid int) (exited bool, err error) {
	info, err := waitid(unix.P_PID, pid, unix.WEXITED|unix.WNOWAIT)
	return info.pid != 0, err
}

// ReapChild collects the child with this number, if it has exited. A zombie keeps its number
// until its parent reaps it, and the kernel gives ECHILD for any process that is not a child.
func ReapChild(pid int) (status syscall.WaitStatus, exited bool, err error) {
	info, err := waitid(unix.P_PID, pid, unix.WEXITED)
	if err != nil || info.pid == 0 {
		return 0, false, err
	}
	return WaitStatus(info.code, info.status), true, nil
}
