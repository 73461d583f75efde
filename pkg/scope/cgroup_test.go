package scope

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
)

func TestKillEmptiesAndRemoveLeavesNothing(t *testing.T) {
	testhost.AlsoOn(t, testhost.Linux61)
	testhost.Need(t, testhost.Cgroup)
	s, group := createFresh(t)
	cmd := startIn(t, group, "mkdir -p a/b; echo 0 >a/b/cgroup.procs; setsid sleep 600 & "+sleeper)
	if pids, err := s.Root.PIDs(); len(pids) != 2 || !slices.Contains(pids, cmd.Process.Pid) || err != nil {
		t.Errorf("PIDs: %v, %v; want %d and its child", pids, err, cmd.Process.Pid)
	}
	brief, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
	defer cancel()
	if err := s.Payload.WaitEmpty(brief); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("waiting on a live process: %v", err)
	}
	if err := s.Remove(brief); !errors.Is(err, syscall.EBUSY) {
		t.Errorf("removing a live process's cgroup: %v", err)
	}
	must.Do(t, s.Payload.Kill())
	must.Do(t, s.Payload.WaitEmpty(patient(t)))
	wantDeathBy(t, cmd, syscall.SIGKILL)
	if used, err := s.Payload.CPUTime(); used <= 0 || err != nil || valueOf(s.Payload.Usage().CPUSeconds) <= 0 {
		t.Errorf("CPU time: %v, %v", used, err)
	}
	must.Do(t, s.Remove(patient(t)))
	wantNoChildren(t, filepath.Dir(s.Root.Dir().Name()))
}

func TestRemovedCgroupIsEmptyAndNeverItsSuccessor(t *testing.T) {
	testhost.Need(t, testhost.Cgroup)
	o := Options{Unit: "again", Parent: testhost.NewCgroup(t)}
	old, oldGroup := create(t, o)
	must.Do(t, old.Remove(patient(t)))
	successor, group := create(t, o)
	cmd := startIn(t, group, sleeper)
	for _, c := range []*Cgroup{old.Root, old.Payload, oldGroup} {
		populated, err := c.Populated()
		sent, failure := c.Signal([]int{cmd.Process.Pid}, syscall.SIGKILL)
		must.Do(t, errors.Join(err, failure, c.Kill(), c.Freeze(patient(t)), c.Thaw(), c.Remove()))
		if populated || sent != nil || c.Usage().CPUSeconds != nil {
			t.Errorf("%s: populated %v, signalled %v, usage %+v", c.Path(), populated, sent, c.Usage())
		}
	}
	wantFile(t, successor.Supervisor.Dir().Name(), procsFile, "")
	must.Do(t, cmd.Process.Signal(syscall.SIGTERM))
	wantDeathBy(t, cmd, syscall.SIGTERM)
}

func TestSignalReachesOnlyMembers(t *testing.T) {
	testhost.Need(t, testhost.Cgroup)
	s, group := createFresh(t)
	member, bystander := startIn(t, group, sleeper), startIn(t, s.Supervisor, sleeper)
	pid := member.Process.Pid
	sent, err := s.Payload.Signal([]int{bystander.Process.Pid, pid, 0, -1, pid}, syscall.SIGHUP, syscall.SIGCONT)
	if !slices.Equal(sent, []int{pid}) || err != nil {
		t.Errorf("sent to %v, %v; want only %d", sent, err, pid)
	}
	wantDeathBy(t, member, syscall.SIGHUP)
	must.Do(t, bystander.Process.Signal(syscall.SIGTERM))
	wantDeathBy(t, bystander, syscall.SIGTERM)
}

func TestSignalNeedsFewDescriptors(t *testing.T) {
	if !isChild() {
		testhost.Need(t, testhost.Cgroup)
		inChild(t, testhost.NewCgroup(t), 0)
		return
	}
	s, group := create(t, Options{Backend: Direct})
	startIn(t, group, "for i in $(seq 99); do sleep 600 & done; "+sleeper)
	must.Do(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 64, Max: 64}))
	pids, err := s.Payload.PIDs()
	must.Do(t, err)
	if sent, err := s.Payload.Signal(pids, syscall.SIGKILL); len(sent) != 100 || err != nil {
		t.Errorf("sent to %d of 100: %v", len(sent), err)
	}
}

func TestThawUndoesFreezesWhosePermissionsWereRemoved(t *testing.T) {
	testhost.Need(t, testhost.Cgroup)
	s, group := createFresh(t)
	inner, err := group.makeChild("inner")
	must.Do(t, err)
	defer func() { _ = inner.Close() }()
	cmd := startIn(t, inner, sleeper)
	must.Do(t, shellIn(t, group, "echo 1 >inner/cgroup.freeze; chmod 0 inner/* inner ../cgroup.* .. /proc/self/cwd").Run())
	must.Do(t, s.Payload.Freeze(patient(t)))
	if frozen, err := s.Payload.Frozen(); !frozen || err != nil {
		t.Errorf("after Freeze: %v, %v", frozen, err)
	}
	must.Do(t, s.Payload.Thaw())
	if frozen, err := inner.Frozen(); frozen || err != nil {
		t.Errorf("after Thaw: %v, %v", frozen, err)
	}
	must.Do(t, s.Payload.Kill())
	wantDeathBy(t, cmd, syscall.SIGKILL)
	must.Do(t, s.Payload.WaitEmpty(patient(t)))
	must.Do(t, s.Remove(patient(t)))
}

func TestTreeDeeperThanAnyPathIsWalkedAndRemoved(t *testing.T) {
	testhost.Need(t, testhost.Cgroup)
	s, deepest := createFresh(t)
	for range 64 {
		child, err := deepest.makeChild(strings.Repeat("x", 250))
		must.Do(t, err)
		defer func() { _ = child.Close() }()
		deepest = child
	}
	cmd := exec.Command("sleep", "600")
	cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: deepest.fd()}
	must.Do(t, cmd.Start())
	if pids, err := s.Payload.PIDs(); len(pids) != 1 || err != nil || len(deepest.Path()) > 2*syscall.PathMax {
		t.Errorf("found %v, %v, under a path of %d bytes", pids, err, len(deepest.Path()))
	}
	must.Do(t, s.Payload.Kill())
	wantDeathBy(t, cmd, syscall.SIGKILL)
	must.Do(t, s.Payload.WaitEmpty(patient(t)))
	must.Do(t, s.Remove(patient(t)))
}

func TestThreadedCgroupsAreListedOnce(t *testing.T) {
	testhost.Need(t, testhost.Cgroup)
	s, group := createFresh(t)
	cmd := startIn(t, group, "set -e; mkdir t; echo threaded >t/cgroup.type; echo 0 >t/cgroup.threads; "+sleeper)
	if pids, err := s.Payload.PIDs(); !slices.Equal(pids, []int{cmd.Process.Pid}) || err != nil {
		t.Errorf("got %v, %v", pids, err)
	}
}

func TestWatchTicksOnChangeAndOnlyThen(t *testing.T) {
	testhost.AlsoOn(t, testhost.Linux61)
	testhost.Need(t, testhost.Cgroup)
	s, group := createFresh(t)
	ctx := patient(t)
	ticks := s.Payload.Watch(ctx)
	<-ticks
	// Registering with the poller is an edge too. A timer would go on ticking.
	spurious := 0
	for quiet := time.After(5 * longestPause); quiet != nil; {
		select {
		case <-ticks:
			spurious++
		case <-quiet:
			quiet = nil
		}
	}
	if spurious > 1 {
		t.Errorf("%d ticks without a change", spurious)
	}
	startIn(t, group, sleeper)
	select {
	case <-ticks:
	case <-ctx.Done():
		t.Error("no tick for the first process")
	}
}

func TestNotes(t *testing.T) {
	testhost.Need(t, testhost.Cgroup)
	s, _ := createFresh(t)
	if _, err := s.Root.Note("run"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an unset note: %v", err)
	}
	want := bytes.Repeat([]byte{0xff}, 5000)
	must.Do(t, s.Root.SetNote("run", want))
	if got, err := open(t, s.Root.Dir().Name()).Note("run"); !bytes.Equal(got, want) || err != nil {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
}

func TestOpenTakesOnlyCgroupDirectories(t *testing.T) {
	testhost.Need(t, testhost.Cgroup)
	s, group := createFresh(t)
	for _, dir := range []string{t.TempDir(), filepath.Join(group.Dir().Name(), procsFile), "/nowhere"} {
		if _, err := Open(dir); err == nil {
			t.Errorf("opened %s", dir)
		}
	}
	if _, err := s.Payload.Child(".."); err == nil {
		t.Error(`opened the child ".."`)
	}
	link := filepath.Join(t.TempDir(), "link")
	must.Do(t, os.Symlink(group.Dir().Name(), link))
	out, err := shellIn(t, group, "grep ^0:: /proc/self/cgroup").Output()
	must.Do(t, err)
	if got, want := open(t, link).Path(), strings.TrimSpace(string(out[3:])); got != want || group.Path() != want {
		t.Errorf("the paths are %s and %s, want %s", got, group.Path(), want)
	}
}
