package teardown_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/internal/linux/proc"
	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/run/record"
	"github.com/cgrun/cgrun/internal/run/teardown"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/reap"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// bench is a supervisor's hold on real processes, in the test's own process. It
// has no cgroup unless a test gives it one, so that nothing covers for a group.
type bench struct {
	reaper *reap.Reaper
	*testing.T
	teardown.Tree
	started []pidfdgroup.Group
}

func newBench(t *testing.T) *bench {
	t.Helper()
	testhost.Need(t, testhost.GroupSignals)
	b := &bench{T: t, Tree: teardown.Tree{Owner: new(pidfdgroup.Owner)}}
	b.Collect = func() {
		for _, group := range b.started {
			_, _, _ = b.Owner.Reap(group)
		}
	}
	t.Cleanup(func() { _ = b.Owner.Close() })
	return b
}

func (b *bench) supervise() {
	var err error
	b.reaper, err = reap.Start()
	must.Do(b.T, err)
	b.Reaper = b.reaper
	b.Cleanup(func() { _ = b.reaper.Close() })
}

// launch runs a script that prints the PID of a process to judge.
func (b *bench) launch(owner *pidfdgroup.Owner, script string) (pidfdgroup.Group, *pidfd.Handle) {
	r, w, err := os.Pipe()
	must.Do(b.T, err)
	defer r.Close()
	group, err := owner.Start(pidfdgroup.Command{Args: []string{"sh", "-c", script}, Files: map[int]*os.File{1: w}})
	must.Do(b.T, errors.Join(err, w.Close()))
	must.Do(b.T, owner.Release(b.Context(), group))
	var pid int
	_, err = fmt.Fscan(r, &pid)
	must.Do(b.T, err)
	judge, err := pidfd.Open(pid)
	must.Do(b.T, err)
	b.Cleanup(func() {
		_ = judge.Signal(unix.SIGKILL)
		_ = judge.Use(func(fd int) error { return unix.Waitid(unix.P_PIDFD, fd, new(unix.Siginfo), unix.WEXITED, nil) })
		_ = judge.Close()
	})
	return group, judge
}

// add makes the script one of the run's groups.
func (b *bench) add(script string) *pidfd.Handle {
	group, judge := b.launch(b.Owner, script)
	must.Do(b.T, b.reaper.Spare(group.PID))
	b.Groups, b.started = append(b.Groups, group), append(b.started, group)
	return judge
}

// descriptor finds the number of the owner's pidfd, the first that was opened.
func (b *bench) descriptor(group pidfdgroup.Group) int {
	entries, err := os.ReadDir("/proc/self/fd")
	must.Do(b.T, err)
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if pid, _ := proc.PIDOf(fd); pid == group.PID && b.isOwners(group, fd) {
			return fd
		}
	}
	b.Fatal("the owner has no pidfd")
	return -1
}

// isOwners tells the owner's pidfd from the judge's by a flag that it shares
// with the copies that the owner exports.
func (b *bench) isOwners(group pidfdgroup.Group, fd int) bool {
	exported, err := b.Owner.Export(group)
	must.Do(b.T, errors.Join(err, exported.Close()))
	flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	return flags&unix.O_NONBLOCK != 0
}

const sleeper = "echo $$; exec sleep 600"

func (b *bench) stop(grace, killWait time.Duration) report.Cleanup {
	return b.Stop(b.Context(), teardown.Policy{Signals: []syscall.Signal{unix.SIGTERM}, Grace: grace, KillWait: killWait})
}

func reaped(judge *pidfd.Handle) bool { return errors.Is(judge.Signal(0), unix.ESRCH) }

// stored judges the evidence and stores it, as a controller does.
func stored(t *testing.T, evidence *report.Cleanup) (verdict report.Verdict, scratchKept bool) {
	t.Helper()
	scratch := t.TempDir()
	r := &report.Report{Cleanup: evidence, Scratch: &report.Scratch{Path: scratch}}
	must.Do(t, (&record.Destination{Scratch: scratch}).Store(record.Observations{Report: r, Supervised: true}, time.Now().Add(time.Minute)))
	_, err := os.Stat(scratch)
	return evidence.Verdict, err == nil
}

func TestOwnershipControls(t *testing.T) {
	type scene struct {
		*bench
		victim *pidfdgroup.Group
		// stranger is a live group of the same user that is not the run's.
		stranger      pidfdgroup.Group
		strangerPidfd *pidfd.Handle
		fault         *testhost.Fault
	}
	replace := func(s scene, with int) error { return unix.Dup3(with, s.descriptor(*s.victim), unix.O_CLOEXEC) }
	for name, tamper := range map[string]func(scene){
		"no ownership entry":    func(s scene) { *s.victim = s.stranger },
		"wrong leader":          func(s scene) { s.victim.PID = s.stranger.PID },
		"wrong start time":      func(s scene) { s.victim.StartTicks++ },
		"wrong PGID":            func(s scene) { s.victim.PGID = s.stranger.PGID },
		"another group's pidfd": func(s scene) { s.victim.Inode = s.Groups[0].Inode },
		"pidfd closed":          func(s scene) { must.Do(s.T, unix.Close(s.descriptor(*s.victim))) },
		"number reused by a file": func(s scene) {
			// pidfd_send_signal would take this for a handle on the stranger.
			file, err := os.Open(fmt.Sprint("/proc/", s.stranger.PID))
			must.Do(s.T, errors.Join(err, replace(s, int(file.Fd())), file.Close()))
		},
		"replaced by a live pidfd": func(s scene) {
			must.Do(s.T, s.strangerPidfd.Use(func(fd int) error { return replace(s, fd) }))
		},
		"stop refused": func(s scene) {
			*s.fault = testhost.Fault{Call: unix.SYS_PIDFD_SEND_SIGNAL, Arg: 1, Value: uint32(s.descriptor(*s.victim)), Errno: unix.EPERM}
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			others := new(pidfdgroup.Owner)
			defer others.Close()
			stranger, strangerPidfd := b.launch(others, sleeper)
			b.supervise()
			before, _, after := b.add(sleeper), b.add(sleeper), b.add(sleeper)
			fault := testhost.Fault{Call: unix.SYS_REBOOT, Errno: unix.EPERM}
			tamper(scene{b, &b.Groups[1], stranger, strangerPidfd, &fault})

			var evidence report.Cleanup
			testhost.WithFault(t, fault, func() { evidence = b.stop(100*time.Millisecond, time.Second) })

			if !reaped(before) || !reaped(after) || evidence.Groups[0].State != report.Empty || evidence.Groups[2].State != report.Empty {
				t.Errorf("the valid groups were not stopped: %+v", evidence)
			}
			if teardown.Vacant(evidence.Groups[1].Layer) || len(evidence.Errors) == 0 {
				t.Errorf("the damaged group passed: %+v", evidence)
			}
			if verdict, kept := stored(t, &evidence); verdict != report.Unclean || !kept {
				t.Errorf("the verdict is %s, and scratch is kept: %v", verdict, kept)
			}
			// The first fatal signal decides the status.
			must.Do(t, errors.Join(strangerPidfd.Signal(unix.SIGUSR1), strangerPidfd.Wait(t.Context())))
			if status, _, _ := others.Reap(stranger); status.Signal() != unix.SIGUSR1 {
				t.Errorf("the stranger ended with %#x", status)
			}
		})
	}
}

func TestDeafMemberIsKilledAfterItsLeaderIsReaped(t *testing.T) {
	b := newBench(t)
	b.supervise()
	member := b.add("trap '' TERM; sleep 600 & echo $!")
	must.Do(t, b.Owner.Wait(t.Context(), b.Groups[0]))
	b.Collect()
	// Sparing the orphan leaves the group's pidfd as the only way to it.
	orphans, err := b.Reaper.Orphans()
	must.Do(t, errors.Join(err, b.reaper.Spare(orphans[0])))
	var status syscall.WaitStatus
	b.Collect = func() {
		if got, exited, _ := member.Reap(); exited {
			status = got
		}
	}
	if populated, err := b.Owner.Populated(b.Groups[0]); !populated || err != nil {
		t.Fatalf("the leaderless group reads %v, %v", populated, err)
	}

	evidence := b.stop(50*time.Millisecond, time.Minute)
	if status.Signal() != unix.SIGKILL || evidence.Groups[0].State != report.Empty {
		t.Errorf("the member ended with %#x: %+v", status, evidence)
	}
	if verdict, kept := stored(t, &evidence); verdict != report.Clean || kept {
		t.Errorf("the verdict is %s, and scratch is kept: %v", verdict, kept)
	}
}

func TestOrphansAreFoundLevelByLevel(t *testing.T) {
	for sig, script := range map[string]string{
		"SIGTERM": `setsid sh -c 'setsid sh -c "echo \$\$; exec sleep 600" & wait' & wait`,
		"SIGKILL": `trap '' TERM; setsid sh -c 'setsid sh -c "echo \$\$; exec sleep 600" & wait' & wait`,
	} {
		t.Run(sig, func(t *testing.T) {
			b := newBench(t)
			b.supervise()
			deepest, grace := b.add(script), time.Minute
			if sig == "SIGKILL" {
				grace = 50 * time.Millisecond
			}
			evidence := b.stop(grace, 20*time.Second)
			if !reaped(deepest) || record.Verdict(&evidence, true) != report.Clean || evidence.KilledTotal != 2 ||
				slices.ContainsFunc(evidence.Killed, func(p report.Process) bool { return p.Signal != sig }) {
				t.Errorf("got %+v", evidence)
			}
		})
	}
}

// Each scene has one process that only one layer can see, and that is spared.
func TestEachLayerStandsAlone(t *testing.T) {
	states := func(b *bench) []report.State {
		evidence := b.stop(0, 0)
		if verdict := record.Verdict(&evidence, true); verdict != report.Unclean {
			b.Errorf("the verdict is %s", verdict)
		}
		return []report.State{evidence.Groups[0].State, evidence.Reaper.State, evidence.Cgroup.State}
	}
	finished := func(b *bench) {
		must.Do(b.T, b.add(sleeper).Signal(unix.SIGKILL))
		must.Do(b.T, b.Owner.Wait(b.Context(), b.Groups[0]))
	}
	t.Run("groups", func(t *testing.T) {
		b := newBench(t)
		group, _ := b.launch(b.Owner, sleeper)
		b.Groups = append(b.Groups, group)
		b.supervise()
		if got := states(b); !slices.Equal(got, []report.State{report.Populated, report.Empty, report.Waived}) {
			t.Errorf("with a zombie that is not the reaper's: %v", got)
		}
	})
	t.Run("reaper", func(t *testing.T) {
		b := newBench(t)
		b.supervise()
		finished(b)
		child, _ := b.launch(b.Owner, sleeper)
		must.Do(t, b.reaper.Spare(child.PID))
		if got := states(b); !slices.Equal(got, []report.State{report.Empty, report.Populated, report.Waived}) {
			t.Errorf("with a child outside the groups: %v", got)
		}
	})
	t.Run("cgroup", func(t *testing.T) {
		b := newBench(t)
		dir := testhost.NewCgroup(t)
		member, _ := b.launch(b.Owner, sleeper)
		must.Do(t, os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(member.PID)), 0))
		var err error
		b.Cgroup, err = scope.Open(dir)
		must.Do(t, err)
		defer b.Cgroup.Close()
		b.supervise()
		finished(b)
		var got []report.State
		// cgroup.kill takes a write of one byte.
		testhost.WithFault(t, testhost.Fault{Call: unix.SYS_WRITE, Arg: 3, Value: 1, Errno: unix.EIO}, func() { got = states(b) })
		if !slices.Equal(got, []report.State{report.Empty, report.Empty, report.Populated}) {
			t.Errorf("with a stranger in the cgroup: %v", got)
		}
		if evidence := b.stop(0, 20*time.Second); record.Verdict(&evidence, true) != report.Clean || evidence.KilledTotal != 1 {
			t.Errorf("once cgroup.kill works: %+v", evidence)
		}
	})
}

func TestACgroupAloneIsEmptiedButNeverClean(t *testing.T) {
	b := newBench(t)
	dir := testhost.NewCgroup(t)
	others := new(pidfdgroup.Owner)
	defer others.Close()
	signals := map[int]string{}
	for script, sig := range map[string]string{sleeper: "SIGTERM", "trap '' TERM; " + sleeper: "SIGKILL"} {
		member, _ := b.launch(others, script)
		must.Do(t, os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(member.PID)), 0))
		signals[member.PID] = sig
	}
	cgroup, err := scope.Open(dir)
	must.Do(t, err)
	defer cgroup.Close()
	b.Cgroup = cgroup

	evidence := b.stop(2*time.Second, time.Minute)
	if evidence.Cgroup.State != report.Empty || evidence.Reaper.State != report.Unknown || evidence.KilledTotal != 2 ||
		slices.ContainsFunc(evidence.Killed, func(p report.Process) bool { return p.Signal != signals[p.PID] }) {
		t.Errorf("got %+v", evidence)
	}
	if verdict := record.Verdict(&evidence, true); verdict != report.Unclean {
		t.Errorf("the verdict is %s", verdict)
	}
}

// A step's subreaper says that it has no child, and then exits. In a sandbox it is the init's
// child, so the run's teardown can meet it between the two.
func TestASandboxsOwnProcessesAreKilledButAreNoLeftovers(t *testing.T) {
	b := newBench(t)
	dir := testhost.NewCgroup(t)
	others := new(pidfdgroup.Owner)
	defer others.Close()
	pids := map[string]int{}
	for _, leaf := range []string{"init", "main", "step-1"} {
		member, _ := b.launch(others, sleeper)
		must.Do(t, os.Mkdir(filepath.Join(dir, leaf), 0o755))
		must.Do(t, os.WriteFile(filepath.Join(dir, leaf, "cgroup.procs"), []byte(strconv.Itoa(member.PID)), 0))
		pids[leaf] = member.PID
	}
	cgroup, err := scope.Open(dir)
	must.Do(t, err)
	defer cgroup.Close()
	b.Cgroup, b.StepsEnded = cgroup, func() bool { return true }

	evidence := b.stop(0, time.Minute)
	if evidence.Cgroup.State != report.Empty || evidence.KilledTotal != 2 ||
		slices.ContainsFunc(evidence.Killed, func(p report.Process) bool { return p.PID == pids["init"] }) {
		t.Errorf("got %+v, want all of %v listed but the init's", evidence, pids)
	}
}

func TestAReaperThatTookOverKillsAHelpersOrphansButIsNoEvidence(t *testing.T) {
	b := newBench(t)
	b.supervise()
	others := new(pidfdgroup.Owner)
	defer others.Close()
	helper, orphan := b.launch(others, `setsid sh -c 'echo $$; exec sleep 600' & exec sleep 600`)
	handle, err := pidfd.Open(helper.PID)
	must.Do(t, errors.Join(err, b.reaper.Spare(helper.PID)))
	defer handle.Discard()
	b.ReaperTookOver, b.Helpers = true, []*pidfd.Handle{handle}

	evidence := b.stop(0, time.Minute)
	if exited, _ := orphan.Exited(); !exited || evidence.KilledTotal != 1 || evidence.Reaper.State != report.Unknown {
		t.Errorf("the orphan has exited: %v; got %+v", exited, evidence)
	}
}
