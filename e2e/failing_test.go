package e2e_test

import (
	"errors"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/testhost"
)

func init() {
	// failing CALL ERRNO COMMAND... runs the command with a system call that fails.
	programs["failing"] = func(args []string) error {
		const usage = "usage: failing group-signal|pidfd_open|clone3|waitid EINVAL|...|fatal COMMAND [ARG...]"
		if len(args) < 3 {
			return errors.New(usage)
		}
		fault, known := map[string]testhost.Fault{
			"group-signal": {Call: unix.SYS_PIDFD_SEND_SIGNAL, Arg: 4, Value: 1 << 2},
			"pidfd_open":   {Call: unix.SYS_PIDFD_OPEN},
			"clone3":       {Call: unix.SYS_CLONE3},
			"waitid":       {Call: unix.SYS_WAITID},
		}[args[0]]
		for errno := unix.EPERM; errno <= unix.EHWPOISON; errno++ {
			if unix.ErrnoName(errno) == args[1] {
				fault.Errno = errno
			}
		}
		if fault.Fatal = args[1] == "fatal"; !known || fault.Errno == 0 && !fault.Fatal {
			return errors.New(usage)
		}
		runtime.LockOSThread()
		if err := fault.Install(); err != nil {
			return err
		}
		return become(args[2:])
	}
}
