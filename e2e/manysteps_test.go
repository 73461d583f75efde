package e2e_test

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/report"
)

var manySteps = flag.Int("soak.many", 600, "how many steps TestManyStepsLeaveARunAsItWas makes in each run")

func withAndWithoutSandbox(t *testing.T, test func(t *testing.T, a *arena, sandbox bool)) {
	t.Parallel()
	for name, sandbox := range map[string]bool{"bare": false, "sandbox": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testhost.Once(t)
			test(t, newArena(t, testhost.Disposable, testhost.Bwrap), sandbox)
		})
	}
}

func TestTwoHundredStepsAtOnce(t *testing.T) {
	withAndWithoutSandbox(t, func(t *testing.T, a *arena, sandbox bool) {
		c := a.serve()
		c.unchecked = true
		run := c.call("open", params{"sandbox": sandbox}).Run
		var starts, waits []rpcCall
		for range 200 {
			starts = append(starts, c.send("start", params{"run": run, "command": sh(`setsid sleep 600 & read word; echo "$word $CGRUN_STEP"`)}))
		}
		// None can end before it is written to, so all are live once the last has started.
		var steps []string
		for _, start := range starts {
			steps = append(steps, start.result().Name)
		}
		for _, step := range steps {
			c.send("write", params{"step": step, "data": step + "\n"})
			waits = append(waits, c.send("wait", params{"step": step}))
		}
		for i, wait := range waits {
			r := wait.result()
			if got := c.text(steps[i]); got != fmt.Sprintf("%s %d\n", r.ID, r.Step) || r.ExitStatus() != 0 || r.Cleanup.KilledTotal != 1 {
				t.Errorf("step %s wrote %q, has the status %d, and left %d processes", steps[i], got, r.ExitStatus(), r.Cleanup.KilledTotal)
			}
		}
		r := c.call("close", params{"run": run})
		must.Do(t, checkClean(&r.Report))
		c.finish("0")
	})
}

// holdings are what a run with no live step has, in its server and in its scope together.
type holdings struct{ processes, descriptors, cgroups int }

func holdingsOf(t *testing.T, server int, scope string) (h holdings, kibibytes int) {
	pids := []string{strconv.Itoa(server)}
	must.Do(t, filepath.WalkDir(scope, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			members, _ := os.ReadFile(path + "/cgroup.procs")
			h.cgroups, pids = h.cgroups+1, append(pids, strings.Fields(string(members))...)
		}
		return err
	}))
	for _, pid := range pids {
		// The size of this directory is its number of entries, even for a process that is undumpable.
		if info, err := os.Stat("/proc/" + pid + "/fd"); err == nil {
			h.descriptors += int(info.Size())
		}
		status, _ := os.ReadFile("/proc/" + pid + "/status")
		_, rest, _ := strings.Cut(string(status), "RssAnon:")
		var own int
		_, _ = fmt.Sscan(rest, &own)
		// A zombie is in no cgroup's list, but in its parent's.
		threads, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
		for _, thread := range threads {
			children, _ := os.ReadFile(thread)
			h.processes += len(strings.Fields(string(children)))
		}
		kibibytes += own
	}
	h.processes += len(pids)
	return h, kibibytes
}

func TestManyStepsLeaveARunAsItWas(t *testing.T) {
	withAndWithoutSandbox(t, func(t *testing.T, a *arena, sandbox bool) {
		c := a.serve()
		c.unchecked = true
		run := c.call("open", params{"sandbox": sandbox}).Run
		must.Do(t, os.WriteFile(a.path("input"), []byte("text\n"), 0o600))
		kinds := []params{
			{"command": []string{"true"}},
			{"command": []string{"cat"}, "input": "text"},
			{"command": []string{"cat"}, "stdin": "input", "timeout": "1h", "idle-timeout": "1h"},
			{"command": []string{"no-such-program"}},
			{"command": []string{"true"}, "tty": true},
			{"command": []string{"true"}, "keep-leftovers": true},
			{"command": []string{"sleep", "600"}, "timeout": "1ms"},
			{"command": sh("sleep 600 &"), "exit-grace": 0},
		}
		var last rpcResult
		makeSteps := func(n int) {
			for i := 0; i < n && !t.Failed(); i++ {
				kind := kinds[i%len(kinds)]
				kind["run"] = run
				if r := c.call("exec", kind); r.Cleanup.Verdict == report.Clean {
					last = r
				} else if !r.KeptLeftovers {
					t.Fatalf("step %s is %s", r.ID, r.Cleanup.Verdict)
				}
			}
		}

		// A run remembers its latest thousand steps, so memory grows at first.
		makeSteps(*manySteps / 10)
		mount, err := testhost.CgroupMount()
		must.Do(t, err)
		scope, _, _ := strings.Cut(mount+last.Cleanup.Cgroup.Path, "/payload/")
		before, memoryBefore := holdingsOf(t, c.job.pid(), scope)
		makeSteps(*manySteps - *manySteps/10)
		eventually(t, func() error {
			if after, _ := holdingsOf(t, c.job.pid(), scope); after.processes > before.processes || after.descriptors > before.descriptors || after.cgroups > before.cgroups {
				return fmt.Errorf("the run had %+v, and now has %+v", before, after)
			}
			return nil
		})
		after, memory := holdingsOf(t, c.job.pid(), scope)
		if memory > memoryBefore+8<<10 {
			t.Errorf("the run's memory grew from %d to %d KiB", memoryBefore, memory)
		}

		fresh := a.serve()
		fresh.unchecked = true
		freshRun := fresh.call("open", params{"sandbox": sandbox}).Run
		slowdown := ratioOfMedians(min(*manySteps/20, 1000),
			func() { c.call("exec", params{"run": run, "command": []string{"true"}}) },
			func() { fresh.call("exec", params{"run": freshRun, "command": []string{"true"}}) })
		t.Logf("many: %s: after %d steps %+v and %d KiB; after %d steps %+v and %d KiB; a step takes %.2f times as long as in a new run",
			t.Name(), *manySteps/10, before, memoryBefore, *manySteps, after, memory, slowdown)
		// Only a soak has the samples, and the quiet machine, to judge that by.
		if *manySteps >= 20000 && slowdown > 1.2 {
			t.Errorf("a step takes %.2f times as long as in a new run", slowdown)
		}
		fresh.finish("0")
		c.finish("0")
	})
}

// ratioOfMedians times two pieces of work n times each, in turns.
func ratioOfMedians(n int, one, other func()) float64 {
	var times [2][]time.Duration
	for i := range 2 * n {
		start := time.Now()
		[]func(){one, other}[i%2]()
		times[i%2] = append(times[i%2], time.Since(start))
	}
	slices.Sort(times[0])
	slices.Sort(times[1])
	return float64(times[0][n/2]) / float64(times[1][n/2])
}
