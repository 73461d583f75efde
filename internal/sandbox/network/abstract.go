package network

import (
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// abstractRuleset makes a Landlock ruleset that forbids only connections to
// abstract Unix sockets that were made outside it. That takes Linux 6.12, with Landlock enabled.
func abstractRuleset() (int, error) {
	attr := unix.LandlockRulesetAttr{Scoped: unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET}
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return -1, os.NewSyscallError("landlock_create_ruleset", errno)
	}
	return int(fd), nil
}

func canCloseAbstractSockets() bool {
	fd, err := abstractRuleset()
	return err == nil && unix.Close(fd) == nil
}

// CloseAbstractSockets puts the host's abstract Unix sockets out of reach of the
// calling thread and of what it forks. The goroutine stays locked to that thread.
func CloseAbstractSockets() error {
	fd, err := abstractRuleset()
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	runtime.LockOSThread()
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(fd), 0, 0); errno != 0 {
		return os.NewSyscallError("landlock_restrict_self", errno)
	}
	return nil
}
