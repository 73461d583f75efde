package pidfdgroup

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/proc"
	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
)

func newOwner(t *testing.T) *Owner {
	t.Helper()
	owner := &Owner{AllowUnsupported: !testhost.Has(testhost.GroupSignals)}
	t.Cleanup(func() { _ = owner.Close() })
	return owner
}

// start returns a waiting group, and the reading end of its stdout.
func start(t *testing.T, owner *Owner, c Command) (Group, *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	must.Do(t, err)
	defer w.Close()
	t.Cleanup(func() { _ = r.Close() })
	if c.Files == nil {
		c.Files = map[int]*os.File{}
	}
	c.Files[1] = w
	group, err := owner.Start(c)
	must.Do(t, err)
	return group, r
}

// finish returns all that the group wrote, and its leader's status.
func finish(t *testing.T, owner *Owner, group Group, stdout *os.File) (string, syscall.WaitStatus) {
	t.Helper()
	output, err := io.ReadAll(stdout)
	must.Do(t, err)
	must.Do(t, owner.Wait(t.Context(), group))
	status, _, err := owner.Reap(group)
	must.Do(t, err)
	return string(output), status
}

func run(t *testing.T, c Command) string {
	t.Helper()
	owner := newOwner(t)
	group, stdout := start(t, owner, c)
	must.Do(t, owner.Release(t.Context(), group))
	output, status := finish(t, owner, group, stdout)
	if status != 0 {
		t.Errorf("%q ended with status %#x", c.Args, status)
	}
	return output
}

func shell(script string) []string { return []string{"sh", "-c", script} }

func TestGateRunsNothingUnlessReleased(t *testing.T) {
	t.Parallel()
	for name, act := range map[string]func(*os.File) error{
		"end of file": (*os.File).Close,
		"wrong byte":  func(socket *os.File) error { _, err := socket.WriteString("g"); return err },
		"timeout":     func(*os.File) error { return nil },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			owner, began := newOwner(t), time.Now()
			group, stdout := start(t, owner, Command{Args: shell("echo ran")})
			must.Do(t, act(owner.entries[group].gate.socket))
			if output, status := finish(t, owner, group, stdout); output != "" || status.ExitStatus() != statusRefused {
				t.Errorf("the gate printed %q and ended with %#x", output, status)
			}
			if waited := time.Since(began); name == "timeout" && waited < GateTimeout {
				t.Errorf("the gate gave up after %v", waited)
			}
			if owner.Release(t.Context(), group) == nil {
				t.Error("a gate that had left was released")
			}
		})
	}
}

func TestCommandKeepsTheGatesIdentity(t *testing.T) {
	owner := newOwner(t)
	group, stdout := start(t, owner, Command{Args: shell("echo $$ $PPID")})
	if group.PGID != group.PID || group.SID != group.PID || group.UID != os.Getuid() || group.StartTicks == 0 || group.Inode == 0 {
		t.Errorf("recorded %+v", group)
	}
	must.Do(t, owner.Release(t.Context(), group))
	if output, _ := finish(t, owner, group, stdout); output != fmt.Sprintln(group.PID, os.Getpid()) {
		t.Errorf("the command is %q, and the gate was %d", output, group.PID)
	}
}

func TestCloseEndsAWaitingGate(t *testing.T) {
	owner := newOwner(t)
	group, stdout := start(t, owner, Command{Args: shell("echo ran")})
	must.Do(t, owner.Close())
	if output, _ := io.ReadAll(stdout); len(output) > 0 {
		t.Errorf("the command printed %q", output)
	}
	if stat, err := proc.ReadStat(group.PID); err == nil && stat.StartTicks == group.StartTicks {
		t.Errorf("the gate is still there, in state %c", stat.State)
	}
}

func TestArgumentsAndEnvironmentAreExact(t *testing.T) {
	args := []string{"\xff name", "/proc/self/cmdline", "/proc/self/environ"}
	env := []string{"A=1", "A=2", "GOMEMLIMIT=x", "no value", "B=\xfe\n"}
	want := strings.Join(append(args, env...), "\x00") + "\x00"
	if got := run(t, Command{Path: "cat", Args: args, Env: env}); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestDescriptorsAreExactlyThoseGiven(t *testing.T) {
	dir := t.TempDir()
	a, err := os.Create(dir + "/a")
	must.Do(t, err)
	defer a.Close()
	b, err := os.Create(dir + "/b")
	must.Do(t, err)
	defer b.Close()
	leaked, err := unix.Open(dir, unix.O_RDONLY, 0)
	must.Do(t, err)
	defer unix.Close(leaked)

	// Each file is wanted on the other's number.
	first, second := int(a.Fd()), int(b.Fd())
	got := run(t, Command{
		Args:  shell(fmt.Sprintf("cd /proc/$$/fd; readlink %d %d 200; ls | wc -l", first, second)),
		Files: map[int]*os.File{first: b, second: a, 200: a},
	})
	if !strings.HasPrefix(got, fmt.Sprintf("%[1]s/b\n%[1]s/a\n%[1]s/a\n", dir)) {
		t.Errorf("got %q", got)
	}
	if got := run(t, Command{Args: shell("ls /proc/$$/fd; true"), Files: map[int]*os.File{9: a}}); got != "1\n9\n" {
		t.Errorf("the command has the descriptors %q", got)
	}
}

func TestProcessSettings(t *testing.T) {
	const hup, usr1 = 1 << (unix.SIGHUP - 1), 1 << (unix.SIGUSR1 - 1)
	got := run(t, Command{Args: []string{"grep", "^Sig[BI]", "/proc/self/status"}, Signals: Signals{Ignored: hup, Blocked: usr1}})
	if want := fmt.Sprintf("SigBlk:\t%016x\nSigIgn:\t%016x\n", usr1, hup); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	got = run(t, Command{
		Args: shell("pwd; nice; ulimit -Sn"), Dir: "/proc", Nice: new(19),
		Rlimits: map[int]unix.Rlimit{unix.RLIMIT_NOFILE: {Cur: 77, Max: 99}},
	})
	if got != "/proc\n19\n77\n" {
		t.Errorf("got %q", got)
	}
}

func TestCredential(t *testing.T) {
	testhost.Need(t, testhost.Root)
	got := run(t, Command{Args: shell("id -u; id -G"), Dir: "/", Credential: &Credential{UID: 4001, GID: 4002, Groups: []int{4003}}})
	if got != "4001\n4002 4003\n" {
		t.Errorf("got %q", got)
	}
}

func TestSetUpFailureNamesTheCause(t *testing.T) {
	for want, c := range map[string]Command{
		`working directory "/no/such": no such file`: {Args: []string{"true"}, Dir: "/no/such"},
		"NUL byte":                 {Args: []string{"true", "a\x00b"}},
		"no command":               {},
		"-1 is not a user":         {Args: []string{"true"}, Credential: &Credential{UID: -1}},
		"4294967296 is not a user": {Args: []string{"true"}, Credential: &Credential{UID: 1 << 32}},
	} {
		if _, err := newOwner(t).Start(c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestProgramIsFoundAsByAShell(t *testing.T) {
	dir := t.TempDir()
	for name, file := range map[string]struct {
		text string
		mode os.FileMode
	}{
		"first/tool":   {"#!/bin/sh\necho first", 0o644},
		"second/tool":  {"#!/bin/sh\necho second", 0o755},
		"first/locked": {"#!/bin/sh\n", 0o644},
		"first/bare":   {"echo bare $1", 0o755},
		"first/alien":  {"\x7fELF\x00\x00", 0o755},
	} {
		path := filepath.Join(dir, name)
		must.Do(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must.Do(t, os.WriteFile(path, []byte(file.text), file.mode))
	}
	for program, want := range map[string]struct {
		output string
		status int
	}{
		"tool": {"second\n", 0}, "second/tool": {"second\n", 0}, "bare": {"bare arg\n", 0},
		"locked": {"", 126}, "alien": {"", 126}, "./first": {"", 126}, "sh": {"", 127}, "./tool": {"", 127}, "": {"", 127},
	} {
		owner := newOwner(t)
		group, stdout := start(t, owner, Command{Args: []string{program, "arg"}, Dir: dir, Env: []string{"PATH=/no/such:first:" + dir + "/second"}})
		said := 0
		err := owner.Release(t.Context(), group)
		if failed, ok := errors.AsType[*ExecError](err); ok {
			said = failed.Status()
		}
		if output, status := finish(t, owner, group, stdout); output != want.output || status.ExitStatus() != want.status || said != want.status {
			t.Errorf("%q printed %q and exited with %d (%v); want %+v", program, output, status.ExitStatus(), err, want)
		}
	}
}

func TestGateWaitsInItsCgroup(t *testing.T) {
	// No process makes this call, so the first fault is none.
	for name, call := range map[string]uint32{"born there": unix.SYS_REBOOT, "without clone3": unix.SYS_CLONE3} {
		t.Run(name, func(t *testing.T) {
			path := testhost.NewCgroup(t)
			dir, err := os.Open(path)
			must.Do(t, err)
			defer dir.Close()
			owner := newOwner(t)
			var group Group
			testhost.WithFault(t, testhost.Fault{Call: call, Errno: unix.ENOSYS}, func() {
				group, err = owner.Start(Command{Args: []string{"true"}, Cgroup: dir})
			})
			must.Do(t, err)
			if threads, _ := os.ReadFile(path + "/cgroup.threads"); string(threads) != fmt.Sprintln(group.PID) {
				t.Errorf("the cgroup has the threads %q, and the gate is %d", threads, group.PID)
			}
		})
	}
}

func TestPIDVariablesHoldTheLeadersOwnPID(t *testing.T) {
	t.Parallel()
	got := run(t, Command{Args: shell(`echo "$$ $A $LONGER_NAME $KEPT"`), Env: []string{"KEPT=x"}, PIDVariables: []string{"A", "LONGER_NAME"}})
	pid, _, _ := strings.Cut(got, " ")
	if want := fmt.Sprintf("%s %[1]s %[1]s x\n", pid); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
