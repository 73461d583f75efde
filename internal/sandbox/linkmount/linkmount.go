// Package linkmount mounts symbolic links in a sandbox that bwrap has made.
//
// bwrap follows every link that it is asked to mount, and the sandbox's init has no
// capability. But the user who made a user namespace has every capability in it, so a
// short-lived child of the launcher enters the sandbox and makes the mounts.
package linkmount

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/internal/sandbox/fsuser"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

// A Mount puts the symbolic link Link over Path, which may be a file or that same link.
// Both are paths in the sandbox. Path can then be neither removed nor replaced.
type Mount struct{ Link, Path string }

// A call is a system call that the child makes.
type call struct {
	trap uintptr
	args [5]uintptr
}

// Apply makes the mounts in a mount namespace. Paths are looked up with the rights of user,
// if that is not nil.
func Apply(ctx context.Context, mountNamespace *os.File, user *pidfdgroup.Credential, mounts []Mount) error {
	// The commands may be in a further user namespace, which has no say over the mounts.
	owner, err := unix.IoctlRetInt(int(mountNamespace.Fd()), unix.NS_GET_USERNS)
	if err != nil {
		return os.NewSyscallError("ioctl NS_GET_USERNS", err)
	}
	defer unix.Close(owner)
	var pinner runtime.Pinner
	defer pinner.Unpin()
	var calls []call
	if user != nil && os.Geteuid() == 0 {
		groups := fsuser.GroupIDs(append([]int{user.GID}, user.Groups...))
		pinner.Pin(&groups[0])
		calls = append(calls,
			call{unix.SYS_SETGROUPS, [5]uintptr{uintptr(len(groups)), uintptr(unsafe.Pointer(&groups[0]))}},
			call{unix.SYS_SETFSGID, [5]uintptr{uintptr(user.GID)}},
			call{unix.SYS_SETFSUID, [5]uintptr{uintptr(user.UID)}})
	}
	calls = append(calls,
		call{unix.SYS_SETNS, [5]uintptr{uintptr(owner), unix.CLONE_NEWUSER}},
		call{unix.SYS_SETNS, [5]uintptr{mountNamespace.Fd(), unix.CLONE_NEWNS}},
		// With every descriptor closed, open_tree is sure to return 0.
		call{unix.SYS_CLOSE_RANGE, [5]uintptr{0, uintptr(^uint32(0))}})

	cString := func(s string) uintptr {
		first := &append([]byte(s), 0)[0]
		pinner.Pin(first)
		return uintptr(unsafe.Pointer(first))
	}
	cwd := unix.AT_FDCWD
	for _, m := range mounts {
		calls = append(calls,
			call{unix.SYS_OPEN_TREE, [5]uintptr{uintptr(cwd), cString(m.Link), unix.OPEN_TREE_CLONE | unix.AT_SYMLINK_NOFOLLOW}},
			call{unix.SYS_MOVE_MOUNT, [5]uintptr{0, cString(""), uintptr(cwd), cString(m.Path), unix.MOVE_MOUNT_F_EMPTY_PATH}},
			call{unix.SYS_CLOSE, [5]uintptr{0}})
	}
	return runInChild(ctx, calls)
}

// runInChild makes the calls in a fork, since a process with several threads cannot
// enter a user namespace.
func runInChild(ctx context.Context, calls []call) error {
	fd, err := fork(calls)
	if err != nil {
		return err
	}
	child, err := pidfd.New(fd)
	if err != nil {
		return err
	}
	defer child.Discard()
	if err := child.Wait(ctx); err != nil {
		_ = child.Signal(unix.SIGKILL)
		return err
	}
	status, _, err := child.Reap()
	switch {
	case err != nil || status == 0:
		return err
	case status.Signaled():
		return fmt.Errorf("the child that mounts links died of %v", status.Signal())
	}
	return fmt.Errorf("mount a link: %w", syscall.Errno(status.ExitStatus()))
}

// fork returns the child's pidfd. The child has every signal blocked, since it cannot run
// Go's handlers, and sends none when it exits.
func fork(calls []call) (int, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var all, old unix.Sigset_t
	all.Val[0] = ^uint64(0)
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &old); err != nil {
		return 0, err
	}
	var fd int32
	errno := clone(calls, &fd)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &old, nil)
	if errno != 0 {
		return 0, os.NewSyscallError("clone", errno)
	}
	return int(fd), nil
}

// clone returns only in the parent. The child exits with the errno of the first call that
// fails. It has none of the runtime's threads, so it may not allocate or grow its stack.
//
//go:nosplit
//go:norace
//go:nocheckptr
func clone(calls []call, fd *int32) syscall.Errno {
	pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, unix.CLONE_PIDFD, 0, uintptr(unsafe.Pointer(fd)), 0, 0, 0)
	if pid != 0 || errno != 0 {
		return errno
	}
	for i := 0; i < len(calls) && errno == 0; i++ {
		args := &calls[i].args
		_, _, errno = syscall.RawSyscall6(calls[i].trap, args[0], args[1], args[2], args[3], args[4], 0)
	}
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, uintptr(errno), 0, 0, 0, 0, 0)
	}
}
