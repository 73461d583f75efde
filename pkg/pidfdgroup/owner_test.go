package pidfdgroup

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
)

func TestAdoptChecksEveryField(t *testing.T) {
	owner := newOwner(t)
	group, _ := start(t, owner, Command{Args: []string{"true"}})
	other, _ := start(t, owner, Command{Args: []string{"true"}})
	file, err := owner.Export(group)
	must.Do(t, err)
	defer file.Close()

	for name, edit := range map[string]func(*Group){
		"leader":        func(g *Group) { g.PID = other.PID },
		"PGID":          func(g *Group) { g.PGID = other.PGID },
		"start time":    func(g *Group) { g.StartTicks++ },
		"user":          func(g *Group) { g.UID++ },
		"parent":        func(g *Group) { g.Parent++ },
		"inode":         func(g *Group) { g.Inode++ },
		"another group": func(g *Group) { *g = other },
	} {
		claim := group
		edit(&claim)
		if err := newOwner(t).Adopt(claim, file); !errors.Is(err, ErrNotOwned) {
			t.Errorf("with a wrong %s: %v", name, err)
		}
	}
	if seen, err := Identify(file); seen != group || err != nil {
		t.Errorf("identified %+v, %v; want %+v", seen, err, group)
	}
	must.Do(t, newOwner(t).Adopt(group, file))
}

func TestNoGroupSignalsIsARefusal(t *testing.T) {
	for _, errno := range []syscall.Errno{unix.EINVAL, unix.ENOSYS, unix.EPERM} {
		marker := filepath.Join(t.TempDir(), "ran")
		fault := testhost.Fault{Call: unix.SYS_PIDFD_SEND_SIGNAL, Arg: 4, Value: 4, Errno: errno}
		if errno == unix.ENOSYS {
			fault.Arg = 0
		}
		var err error
		testhost.WithFault(t, fault, func() { _, err = new(Owner).Start(Command{Args: []string{"touch", marker}}) })
		if !errors.Is(err, ErrUnsupported) || !errors.Is(err, errno) {
			t.Errorf("with %v: %v", errno, err)
		}
		if _, err := pidfd.PeekAny(); !errors.Is(err, unix.ECHILD) {
			t.Errorf("with %v the gate is left: %v", errno, err)
		}
		if _, err := os.Stat(marker); err == nil {
			t.Errorf("with %v the command ran", errno)
		}
	}
}

func TestOldKernelHasNoNumericFallback(t *testing.T) {
	testhost.Need(t, testhost.NoGroupSignals)
	if _, err := new(Owner).Start(Command{Args: []string{"true"}}); !errors.Is(err, ErrUnsupported) {
		t.Errorf("without the waiver: %v", err)
	}
	owner := newOwner(t)
	group, stdout := start(t, owner, Command{Args: []string{"sleep", "600"}})
	must.Do(t, owner.Release(t.Context(), group))
	_, probeErr := owner.Populated(group)
	if err := owner.Signal(group, unix.SIGKILL); !errors.Is(err, ErrUnsupported) || !errors.Is(probeErr, ErrUnsupported) {
		t.Errorf("the signal gave %v and the probe %v", err, probeErr)
	}
	must.Do(t, owner.SignalLeader(group, unix.SIGTERM))
	if _, status := finish(t, owner, group, stdout); status.Signal() != unix.SIGTERM {
		t.Errorf("the leader ended with %#x", status)
	}
}

func TestGroupsAreSignalledApart(t *testing.T) {
	testhost.Need(t, testhost.GroupSignals)
	owner := newOwner(t)
	first, firstOut := start(t, owner, Command{Args: []string{"sleep", "600"}})
	second, secondOut := start(t, owner, Command{Args: []string{"sleep", "600"}})
	must.Do(t, errors.Join(owner.Release(t.Context(), first), owner.Release(t.Context(), second)))

	must.Do(t, owner.Signal(first, unix.SIGKILL))
	must.Do(t, owner.Wait(t.Context(), first))
	if populated, err := owner.Populated(first); !populated || err != nil {
		t.Errorf("a group with a zombie reads %v, %v", populated, err)
	}
	finish(t, owner, first, firstOut)
	if populated, err := owner.Populated(first); populated || err != nil {
		t.Errorf("a reaped group reads %v, %v", populated, err)
	}
	must.Do(t, owner.Signal(second, unix.SIGUSR1))
	if _, status := finish(t, owner, second, secondOut); status.Signal() != unix.SIGUSR1 {
		t.Errorf("the second group ended with %#x", status)
	}
}
