// Package migration takes the kernel's wait out of a later move between cgroups.
//
// When no process has changed cgroup for a while, the next move waits for an RCU grace
// period, some 10 ms. Moves that follow it closely do not wait.
//
// The package imports only syscall, so that a program can use it before most of its other
// packages are initialised.
package migration

import "syscall"

// Prime takes the wait now, and changes nothing. It asks to move one thread alone into the
// cgroup at dir, which the caller may write to. The kernel waits first, and then refuses,
// because the threads of a process must stay in one domain.
//
// pid is the caller's, in decimal. For "0", which also means the caller, the kernel would not wait.
func Prime(dir, pid string) {
	fd, err := syscall.Open(dir+"/cgroup.threads", syscall.O_WRONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	_, _ = syscall.Write(fd, []byte(pid))
	_ = syscall.Close(fd)
}
