package pidfdgroup_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

func belowSubreaper(t *testing.T, c pidfdgroup.Command) (*pidfdgroup.Owner, pidfdgroup.Group, *pidfdgroup.Subreaper, error) {
	t.Helper()
	testhost.Need(t, testhost.GroupSignals)
	subreaper, socket, err := pidfdgroup.NewSubreaper()
	must.Do(t, err)
	owner := new(pidfdgroup.Owner)
	if pid := pidfdgroup.ForkSubreaper(socket, c, false); pid != 0 {
		child, err := pidfd.Open(pid)
		must.Do(t, err)
		t.Cleanup(func() { _ = child.Signal(unix.SIGKILL); child.Discard() })
	}
	must.Do(t, socket.Close())
	t.Cleanup(func() { _, _ = owner.Close(), subreaper.Close() })
	group, err := owner.Accept(t.Context(), subreaper)
	return owner, group, subreaper, err
}

func wakeUntil(subreaper *pidfdgroup.Subreaper, done func() bool) {
	for !done() {
		<-subreaper.Wake()
	}
}

func TestASubreaperIsEmptyOnlyOnceItsLastOrphanIsReaped(t *testing.T) {
	r, w, err := os.Pipe()
	must.Do(t, err)
	defer r.Close()
	owner, group, subreaper, err := belowSubreaper(t, pidfdgroup.Command{
		Args: []string{"sh", "-c", `setsid sh -c 'echo $$; exec sleep 600' & exit 7`}, Files: map[int]*os.File{1: w},
	})
	must.Do(t, errors.Join(err, w.Close()))
	must.Do(t, owner.Release(t.Context(), group))
	var orphan int
	_, err = fmt.Fscan(r, &orphan)
	must.Do(t, err)
	var status syscall.WaitStatus
	wakeUntil(subreaper, func() (ended bool) { status, ended = subreaper.LeaderStatus(); return ended })

	populated, _ := subreaper.Populated()
	orphans, err := subreaper.Orphans()
	if status.ExitStatus() != 7 || !populated || !slices.Equal(orphans, []int{orphan}) || err != nil {
		t.Errorf("status %#x, populated %v, orphans %v, %v; want the orphan %d", status, populated, orphans, err, orphan)
	}
	if err := subreaper.Signal(os.Getpid(), unix.SIGKILL); !errors.Is(err, unix.ECHILD) {
		t.Errorf("signalling a stranger gave %v", err)
	}
	must.Do(t, subreaper.Signal(orphan, unix.SIGKILL))
	wakeUntil(subreaper, func() bool { populated, _ := subreaper.Populated(); return !populated })
}

func TestAKilledSubreaperIsNeverEmpty(t *testing.T) {
	owner, group, subreaper, err := belowSubreaper(t, pidfdgroup.Command{Args: []string{"sh", "-c", "kill -KILL $PPID"}})
	must.Do(t, err)
	must.Do(t, owner.Release(t.Context(), group))
	<-subreaper.Wake()
	if populated, err := subreaper.Populated(); !populated || !errors.Is(err, pidfdgroup.ErrSubreaperLost) {
		t.Errorf("it reads %v, %v", populated, err)
	}
}

func TestFailuresBelowASubreaperReachItsHolder(t *testing.T) {
	for want, c := range map[string]pidfdgroup.Command{
		"no command": {},
		`enter the working directory "/no/such": no such`: {Args: []string{"true"}, Dir: "/no/such"},
		`cannot run "no-such-program": not found`:         {Args: []string{"no-such-program"}},
	} {
		owner, group, _, err := belowSubreaper(t, c)
		if err == nil {
			err = owner.Release(t.Context(), group)
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
