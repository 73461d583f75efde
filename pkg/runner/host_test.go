package runner_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

// hostState is what a run must leave alone in the program that calls it.
func hostState(t *testing.T) string {
	status, err := os.ReadFile("/proc/self/status")
	must.Do(t, err)
	var subreaper int32
	_, _, _ = unix.Syscall(unix.SYS_PRCTL, unix.PR_GET_CHILD_SUBREAPER, uintptr(unsafe.Pointer(&subreaper)), 0)
	cgroup, err := os.ReadFile("/proc/self/cgroup")
	must.Do(t, err)
	dir, err := os.Getwd()
	must.Do(t, err)
	return fmt.Sprint(regexp.MustCompile(`(SigIgn|SigCgt|Umask):.*`).FindAllString(string(status), -1),
		subreaper, string(cgroup), dir, os.Environ())
}

func TestHostProgramIsLeftAsItWas(t *testing.T) {
	before := hostState(t)
	own := exec.CommandContext(t.Context(), "sh", "-c", "exit 42")
	must.Do(t, own.Start())

	spec := shell(t, "setsid sleep 600 & exec sleep 600")
	spec.Terminal, spec.IdleTimeout, spec.Scratch = runner.TerminalAlways, time.Hour, true
	p := start(t, spec)
	equal(t, "the host during a run", hostState(t), before)
	p.Stop()
	await(t, p, report.Stopped)
	equal(t, "the host after a run", hostState(t), before)
	_ = own.Wait()
	equal(t, "the status of the host's own child", own.ProcessState.ExitCode(), 42)
}

// descriptors counts them once the goroutines that close their own have ended.
func descriptors(t *testing.T) int {
	closers := regexp.MustCompile(`cgrun/(pkg/(scope|capture)|internal/(manager|gateway|linux/pidfd))\.`)
	stacks := make([]byte, 1<<20)
	eventually(t, "the runs' goroutines to end", func() bool { return !closers.Match(stacks[:runtime.Stack(stacks, true)]) })
	entries, err := os.ReadDir("/proc/self/fd")
	must.Do(t, err)
	return len(entries)
}

// varied returns the n-th of a mix of runs, and the outcome to expect.
func varied(spec runner.Spec, n int) (runner.Spec, report.Outcome) {
	spec.ExitGrace, spec.Grace, spec.KillWait = runner.NoWait, patience, patience
	switch n % 8 {
	case 0:
		spec.Command = sh("setsid sleep 600 &")
	case 1:
		spec.Command, spec.Timeout = sh("sleep 600"), time.Second
		return spec, report.Timeout
	case 2:
		spec.Command, spec.IdleTimeout = sh("sleep 600"), 100*time.Millisecond
		return spec, report.IdleTimeout
	case 3:
		spec.Command, spec.Capture, spec.StopOnOverflow = sh("seq 999; sleep 600"), 100, true
		return spec, report.OutputLimit
	case 4:
		spec.Command, spec.OnChunk = sh("head -c 9"), func(runner.Chunk) {}
		spec.Stdin = strings.NewReader(strings.Repeat("x", 200_000))
	case 5:
		spec.Command, spec.Terminal = sh("tty"), runner.TerminalAlways
	case 6:
		spec.Scratch, spec.Sidecars = true, []runner.Command{sh("sleep 600")}
		spec.Sampler = &runner.Sampler{Interval: 100 * time.Millisecond, Func: func(report.Usage) {}}
	case 7:
		spec.Dir = "/no/such/place"
		return spec, report.Refused
	}
	return spec, report.Exited
}

func TestConcurrentRunsLeakNothing(t *testing.T) {
	spec := shell(t, "true")
	first := run(t, spec, report.Exited) // The runtime opens its poller once.
	files, goroutines := descriptors(t), runtime.NumGoroutine()

	results := make([]*runner.Result, 200)
	var runs sync.WaitGroup
	for n := range results {
		runs.Go(func() {
			spec, want := varied(spec, n)
			result, err := runner.Run(t.Context(), spec)
			if results[n] = result; result.Outcome != want || errors.Is(err, runner.ErrNotClean) {
				t.Errorf("run %d: outcome %s, want %s: %v", n, result.Outcome, want, err)
			}
		})
	}
	runs.Wait()

	equal(t, "descriptors", descriptors(t), files)
	if _, err := pidfd.PeekAny(); !errors.Is(err, unix.ECHILD) {
		t.Errorf("a child is left: %v", err)
	}
	eventually(t, "goroutines to end", func() bool { return runtime.NumGoroutine() <= goroutines })
	scopes := scopesBeside(t, first)
	for _, result := range results {
		if strings.Contains(scopes, result.ID) {
			t.Errorf("the scope of run %s, %s, is left", result.ID, result.Outcome)
		}
	}
}

// scopesBeside lists the cgroups and the units where a run was placed.
func scopesBeside(t *testing.T, result *runner.Result) string {
	mount, err := testhost.CgroupMount()
	must.Do(t, err)
	entries, err := os.ReadDir(filepath.Join(mount, filepath.Dir(result.Cleanup.Cgroup.Path)))
	must.Do(t, err)
	var units []byte
	if result.Cleanup.Cgroup.Backend == "systemd" {
		manager := map[bool]string{true: "--system", false: "--user"}[os.Geteuid() == 0]
		units, err = exec.CommandContext(t.Context(), "systemctl", manager, "list-units", "--all", "--full", "cgrun-*").Output()
		must.Do(t, err)
	}
	return fmt.Sprint(entries, string(units))
}

func TestProgramInAnotherModule(t *testing.T) {
	testhost.Need(t, testhost.Go)
	spec := shell(t, "")
	root, err := filepath.Abs("../..")
	must.Do(t, err)
	dir := t.TempDir()
	for _, name := range []string{root + "/go.mod", root + "/go.sum", "testdata/harness/main.go"} {
		data, err := os.ReadFile(name)
		must.Do(t, err)
		must.Do(t, os.WriteFile(filepath.Join(dir, filepath.Base(name)), data, 0o600))
	}
	const library = "github.com/cgrun/cgrun"
	var out []byte
	for _, args := range [][]string{
		{"go", "mod", "edit", "-module=example.com/harness", "-require=" + library + "@v0.0.0", "-replace=" + library + "=" + root},
		{"go", "build", "-buildvcs=false"},
		{dir + "/harness", spec.Scope.Parent},
	} {
		cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
		cmd.Dir = dir
		if out, err = cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", args, err, out)
		}
	}
	equal(t, "output", string(out), "hello\nclean 1\n")
}
