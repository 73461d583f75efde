package e2e_test

import (
	"fmt"
	"math/rand/v2"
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

// sharingLimit runs cgrun and its command under one limit on processes, as a user who has no other.
func sharingLimit(t *testing.T, limit int) []string {
	// Test hosts that run at once share the kernel's count for a user.
	uid := strconv.Itoa(20000 + rand.IntN(40000))
	return []string{"sh", "-c", `chown -R "$1" "$0" && echo 0 >"$0/cgroup.procs" && shift && exec "$@"`, testhost.NewCgroup(t), uid,
		"setpriv", "--reuid=" + uid, "--regid=" + uid, "--clear-groups", "prlimit", fmt.Sprint("--nproc=", limit)}
}

func TestProcessesExhaustedAtLaunch(t *testing.T) {
	t.Parallel()
	squeeze(newArena(t, testhost.Root|testhost.NoSystemd|testhost.Disposable), 1, 1, func(limit int) []string { return sharingLimit(t, limit) })
}

// Go dies when it needs a thread and cannot have one, so cgrun must have made them all by then.
func TestProcessesExhaustedByTheCommand(t *testing.T) {
	t.Parallel()
	a := newArena(t, testhost.Root|testhost.NoSystemd|testhost.Disposable)
	for i := range 12 {
		at := a.newAttempt(fmt.Sprint("bomb-", i))
		at.launch(sharingLimit(t, 80), []string{"--timeout=0.3", "--grace=0.1", []string{"--scratch", "--capture=1K", "--sandbox"}[i%3]},
			"perl", "-e", `$SIG{TERM} = "IGNORE"; while (1) { fork; syswrite $_, "x" for STDOUT, STDERR; select undef, undef, undef, 0.002 }`)
		if e, r := at.conclude(); e.status != "124" || r == nil || r.Cleanup.Verdict != report.Clean {
			at.failf("status %s; want a timeout that is clean", e.status)
		}
	}
}

// Here the limit is a cgroup's, and covers all but the controller.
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
		if !at.rightOrRefused() {
			at.failf("the launch did not wait for the manager")
		}
		reexec.finish("0")
		eventually(t, func() error { return a.command("systemctl", manager, "show", "--property=Version").Run() })
	}
}

func TestManagerExitsDuringLaunch(t *testing.T) {
	a := newArena(t, testhost.Systemd|testhost.Disposable|testhost.Root)
	// The last attempt has all the time that it needs, and shows that the others could have run.
	for i, delay := range []int{0, 2, 8, 18, 32, 50, 60_000} {
		a.run("0", "systemctl", "reset-failed")
		a.run("0", "systemctl", "start", "user@1001.service")
		at := a.newAttempt(fmt.Sprint("launch-", i))
		at.launch([]string{"setpriv", "--reuid=bob", "--regid=bob", "--clear-groups"}, []string{"--exit-grace=0"}, leaveDaemon()...)
		at.job.exitsWithin(time.Duration(delay) * time.Millisecond)
		a.run("0", "systemctl", "stop", "user@1001.service", "user-runtime-dir@1001.service")
		if !at.rightOrRefused() && delay > 50 {
			at.failf("refused although the manager was there")
		}
	}
}
