package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/report"
)

// leaveDaemon is a command that leaves a process, if it can fork.
func leaveDaemon() []string { return []string{"sh", "-c", "setsid sleep 600 & exit 0"} }

// rightOrRefused fails the test unless the attempt was a clean run or a failure that cgrun
// explained, with nothing left either way. It reports whether the run was clean.
func (at *attempt) rightOrRefused() bool {
	at.t.Helper()
	e, r := at.conclude()
	switch {
	case r != nil && r.Cleanup != nil && r.Cleanup.Verdict == report.Clean && at.started:
		return true
	case (e.status == "125" || e.status == "123") && strings.HasPrefix(e.stderr, "cgrun: "):
	case r != nil && r.Cleanup != nil && r.Cleanup.Verdict == report.Clean && e.stderr != "":
		// It was the command's turn to find the host wanting.
	case e.status == "2" && strings.Contains(e.stderr, "runtime"):
		// The Go runtime cannot go on without a thread or its poller, and says so.
	default:
		at.failf("status %s is neither a clean run nor an explained failure", e.status)
	}
	return false
}

// squeeze raises a limit step by step, so that each stage of a run finds it exhausted in turn,
// until runs succeed.
func squeeze(a *arena, from, step int, wrapper func(limit int) []string, flags ...string) {
	a.t.Helper()
	failures := 0
	for limit, successes := from, 0; successes < 2 && !a.t.Failed(); limit += step {
		if limit > from+100*step {
			a.t.Fatalf("no run succeeds, even with a limit of %d", limit)
		}
		at := a.newAttempt(fmt.Sprint("limit-", limit))
		at.launch(wrapper(limit), append(flags, "--scratch", "--exit-grace=0"), leaveDaemon()...)
		if at.rightOrRefused() {
			successes++
		} else {
			failures++
		}
	}
	if failures == 0 {
		a.t.Errorf("a limit of %d exhausts nothing", from)
	}
}

func TestDescriptorsExhausted(t *testing.T) {
	t.Parallel()
	squeeze(newArena(t, testhost.Disposable), 4, 1, func(limit int) []string {
		return []string{"prlimit", fmt.Sprint("--nofile=", limit)}
	}, "--capture=1K")
}

// limitedCgroup returns a new cgroup with one setting.
func limitedCgroup(t *testing.T, file string, limit int) string {
	dir := testhost.NewCgroup(t)
	must.Do(t, os.WriteFile(filepath.Join(dir, file), []byte(strconv.Itoa(limit)), 0))
	return dir
}

// The limit covers the supervisor, the gate and the command. The controller stays outside it: a Go
// program that cannot start a thread dies, and a run that loses both parties is left to gc.
func TestPIDsExhausted(t *testing.T) {
	t.Parallel()
	squeeze(newArena(t, testhost.Root|testhost.Controllers|testhost.Disposable), 0, 1, func(limit int) []string {
		return []string{"sh", "-c", `shift; exec cgrun --cgroup-parent "$0" "$@"`, limitedCgroup(t, "pids.max", limit)}
	})
}

// The limit is not the run's own, so the kernel may choose among cgrun's processes too.
func TestMemoryExhausted(t *testing.T) {
	t.Parallel()
	at := newArena(t, testhost.Root|testhost.Controllers|testhost.Disposable).newAttempt("hog")
	dir := limitedCgroup(t, "memory.max", 64<<20)
	inside := []string{"sh", "-c", `mkdir "$0/leaf" && echo 0 >"$0/leaf/cgroup.procs" && exec "$@"`, dir}
	at.launch(inside, []string{"--cgroup-parent=" + dir, "--scratch", "--exit-grace=0"},
		"sh", "-c", `setsid sleep 600 & exec perl -e 'push @all, "x" x 1e6 for 1 .. 500'`)
	if !at.rightOrRefused() || at.stored().Signal != "SIGKILL" {
		at.failf("want a clean run whose command was killed")
	}
}

func TestManagerReexecutesDuringLaunch(t *testing.T) {
	a := newArena(t, testhost.Systemd|testhost.Disposable)
	manager := "--user"
	if testhost.Has(testhost.Root) {
		manager = "--system"
	}
	for i := range 8 {
		at := a.newAttempt(fmt.Sprint("launch-", i))
		reexec := a.start("systemctl", "systemctl", manager, "daemon-reexec")
		reexec.exitsWithin(time.Duration(i*i) * time.Millisecond)
		at.launch(nil, []string{"--scratch", "--exit-grace=0"}, leaveDaemon()...)
		at.rightOrRefused()
		reexec.finish("0")
		eventually(t, func() error { return a.command("systemctl", manager, "show", "--property=Version").Run() })
	}
}

func TestManagerExitsDuringLaunch(t *testing.T) {
	a := newArena(t, testhost.Systemd|testhost.Disposable|testhost.Root)
	for i := range 6 {
		a.run("0", "systemctl", "reset-failed")
		a.run("0", "systemctl", "start", "user@1001.service")
		at := a.newAttempt(fmt.Sprint("launch-", i))
		at.launch([]string{"setpriv", "--reuid=bob", "--regid=bob", "--clear-groups"}, []string{"--exit-grace=0"}, leaveDaemon()...)
		at.job.exitsWithin(time.Duration(i*i) * 2 * time.Millisecond)
		a.run("0", "systemctl", "stop", "user@1001.service", "user-runtime-dir@1001.service")
		at.rightOrRefused()
	}
}
