package pidfdgroup

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"
)

func TestSeccompBindsTheCommand(t *testing.T) {
	denyUname := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_UNAME, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	if got := run(t, Command{Args: shell("uname || echo denied"), Seccomp: [][]unix.SockFilter{denyUname[3:], denyUname}}); got != "denied\n" {
		t.Errorf("got %q", got)
	}

	// The kernel rejects a filter that does not end with a return.
	owner := newOwner(t)
	group, stdout := start(t, owner, Command{Args: shell("echo ran"), Seccomp: [][]unix.SockFilter{denyUname[:1]}})
	err := owner.Release(t.Context(), group)
	if output, status := finish(t, owner, group, stdout); !errors.Is(err, unix.EINVAL) || output != "" || status.ExitStatus() != statusRefused {
		t.Errorf("with a bad filter: %v, output %q, status %#x", err, output, status)
	}
}
