package reexec

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/pidfd"
)

// Start runs this executable in the role argv[0], in a session of its own. Its
// working directory is dir, or this process's if dir is empty. The files become
// its descriptors from 2 up; 0, 1 and any that is nil are /dev/null.
// Its timers may be 1 ms late, and it must not pass that on; see WithTimerSlack.
func Start(argv []string, dir string, files []*os.File, attr syscall.SysProcAttr) (pid int, process *pidfd.Handle, err error) {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, nil, &os.PathError{Op: "open", Path: os.DevNull, Err: err}
	}
	defer unix.Close(null)
	fds := []uintptr{uintptr(null), uintptr(null)}
	for _, file := range files {
		if file == nil {
			fds = append(fds, uintptr(null))
		} else {
			fds = append(fds, file.Fd())
		}
	}
	fd := -1
	attr.Setsid, attr.PidFD = true, &fd
	WithTimerSlack(roleSlack, func() {
		pid, err = syscall.ForkExec(Path, argv, &syscall.ProcAttr{Dir: dir, Env: Environ(), Files: fds, Sys: &attr})
	})
	if err != nil {
		return 0, nil, err
	}
	process, err = pidfd.New(fd)
	return pid, process, err
}

// MemoryFile makes a file for a role to write or read, which never blocks.
func MemoryFile(name string) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}
