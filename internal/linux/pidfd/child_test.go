package pidfd_test

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/internal/must"
)

func TestDiscardReapsAChildThatEndsLater(t *testing.T) {
	input, hold, err := os.Pipe()
	must.Do(t, err)
	var fd int
	pid, err := syscall.ForkExec("/bin/cat", []string{"cat"}, &syscall.ProcAttr{
		Files: []uintptr{input.Fd(), 1, 2}, Sys: &syscall.SysProcAttr{PidFD: &fd},
	})
	must.Do(t, errors.Join(err, input.Close()))
	judge, err := pidfd.Open(pid)
	must.Do(t, err)
	defer judge.Close()
	child, err := pidfd.New(fd)
	must.Do(t, err)

	child.Discard()
	must.Do(t, judge.Signal(0))
	must.Do(t, hold.Close())
	// Since Linux 6.9, a pidfd hangs up when its process is reaped.
	must.Do(t, judge.Use(func(fd int) error {
		for {
			if _, err := unix.Poll([]unix.PollFd{{Fd: int32(fd)}}, 20_000); !errors.Is(err, unix.EINTR) {
				return err
			}
		}
	}))
	if err := judge.Signal(0); !errors.Is(err, unix.ESRCH) {
		t.Errorf("the child is a zombie: %v", err)
	}
}
