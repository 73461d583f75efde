package pidfdgroup_test

import (
	"bufio"
	"context"
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

// A job is a script with job control on a pty of its own.
type job struct {
	*testing.T
	owner  pidfdgroup.Owner
	group  pidfdgroup.Group
	keys   *os.File
	screen *bufio.Reader
}

func startJob(t *testing.T, script string) *job {
	keys, tty, err := pty.Open()
	j := &job{T: t, keys: keys, screen: bufio.NewReader(keys)}
	must.Do(j, err)
	defer tty.Close()
	j.owner.AllowUnsupported = true
	t.Cleanup(func() { must.Do(j, errors.Join(keys.Close(), j.owner.Close())) })
	j.group, err = j.owner.Start(pidfdgroup.Command{
		Args: []string{"sh", "-c", script}, Files: map[int]*os.File{0: tty, 1: tty, 2: tty}, Terminal: tty, JobControl: true,
	})
	must.Do(j, err)
	must.Do(j, j.owner.Release(t.Context(), j.group))
	return j
}

func (j *job) expect(want string) {
	j.Helper()
	if line, err := j.screen.ReadString('\n'); !strings.Contains(line, want) {
		j.Fatalf("read %q, %v; want %q", line, err, want)
	}
}

func (j *job) awaitStop() {
	j.Helper()
	for deadline := time.Now().Add(time.Minute); !j.owner.Stopped(j.group); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			j.Fatal("the leader did not stop")
		}
	}
}

func (j *job) awaitExit() syscall.WaitStatus {
	ctx, cancel := context.WithTimeout(j.Context(), time.Minute)
	defer cancel()
	must.Do(j, j.owner.Wait(ctx, j.group))
	status, _, err := j.owner.Reap(j.group)
	must.Do(j, err)
	return status
}

func TestJobControlLetsTheLeaderSuspendItself(t *testing.T) {
	j := startJob(t, "kill -TSTP $$; exit 7")
	j.awaitStop()
	must.Do(j, j.owner.SignalLeader(j.group, syscall.SIGCONT))
	if status := j.awaitExit(); status.ExitStatus() != 7 {
		t.Errorf("status %#x", status)
	}
	must.Do(j, j.owner.Unanchor(t.Context(), j.group, 0))
	if populated, err := j.owner.Populated(j.group); populated && !errors.Is(err, pidfdgroup.ErrUnsupported) {
		t.Errorf("the group is not empty: %v", err)
	}
}

func TestUnanchorDoesNotHangUpAStoppedGroup(t *testing.T) {
	for _, stop := range []string{"TSTP", "STOP"} {
		j := startJob(t, "kill -"+stop+" 0; exit 7")
		j.awaitStop()
		must.Do(j, j.owner.Unanchor(t.Context(), j.group, 0))
		if status := j.awaitExit(); status.ExitStatus() != 7 {
			t.Errorf("%s: status %#x", stop, status)
		}
	}
}

func TestStopSignalIsNotFollowedByAHangUp(t *testing.T) {
	j := startJob(t, `sh -c 'echo up; while kill -0 $PPID 2>/dev/null; do sleep 0.01; done; echo unharmed'; true`)
	j.expect("up")
	must.Do(j, j.owner.Unanchor(t.Context(), j.group, syscall.SIGTERM))
	must.Do(j, j.owner.SignalLeader(j.group, syscall.SIGTERM))
	j.awaitExit()
	j.expect("unharmed")
}

func TestLeaderThatHandlesTheStopSignalKeepsItsTerminal(t *testing.T) {
	j := startJob(t, `trap 'stty -echo && echo mine; exit' TERM; echo up; while :; do sleep 0.01; done`)
	j.expect("up")
	must.Do(j, j.owner.Unanchor(t.Context(), j.group, syscall.SIGTERM))
	must.Do(j, j.owner.SignalLeader(j.group, syscall.SIGTERM))
	j.expect("mine")
	j.awaitExit()
}
