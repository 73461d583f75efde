// Package reexec runs this executable again in one of cgrun's roles. The role
// is the new process's argv[0].
package reexec

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/proc"
)

// Path reaches the running executable through the kernel's own reference, so
// it works after the file is replaced or deleted.
const Path = "/proc/self/exe"

// Environ is the whole environment of a role. The caller's is for the command:
// its GODEBUG or GOMEMLIMIT would make the Go runtime print or crash.
func Environ() []string { return []string{"GOMAXPROCS=1"} }

// Is reports whether this process was started in the role.
func Is(role string) bool { return len(os.Args) > 0 && os.Args[0] == role }

// Begin names the process after its role, and closes the descriptors from 3 up
// that it inherited and has not made close-on-exec.
func Begin(role string) error {
	// The name is only for ps, which would show "exe".
	_ = os.WriteFile("/proc/self/comm", []byte(role), 0)
	fds, err := proc.Inherited()
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
	return err
}

// FileLimit returns RLIMIT_NOFILE as this process inherited it. It must be
// called once, before other goroutines open files or start processes.
//
// Go raises the soft limit before main and keeps the old one to itself, but
// restores it on the way into an exec, even one that fails.
func FileLimit() (unix.Rlimit, error) {
	var raised, inherited unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &raised); err != nil {
		return inherited, os.NewSyscallError("getrlimit", err)
	}
	_ = syscall.Exec("", nil, nil)
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &inherited); err != nil {
		return inherited, os.NewSyscallError("getrlimit", err)
	}
	return inherited, os.NewSyscallError("setrlimit", unix.Setrlimit(unix.RLIMIT_NOFILE, &raised))
}
