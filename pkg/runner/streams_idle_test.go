package runner_test

import (
	"context"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

// idle is long beside any delay of a loaded machine.
const idle = 2 * time.Second

func TestOnlyTheCommandsOutputRestartsTheIdleClock(t *testing.T) {
	t.Parallel()
	spec := shell(t, "for i in 1 2 3 4 5 6; do printf $i >&2; sleep 0.5; done; printf 'name? '; cat >/dev/null")
	r, w := io.Pipe()
	defer r.Close()
	go func() {
		for err := error(nil); err == nil; time.Sleep(100 * time.Millisecond) {
			_, err = io.WriteString(w, "input\n")
		}
	}()
	spec.Stdin, spec.IdleTimeout = r, idle
	spec.Sidecars = []runner.Command{sh("while echo noise; do sleep 0.1; done")}
	result := run(t, spec, report.IdleTimeout)
	equal(t, "output", result.Stderr.Text+result.Stdout.Text, "123456name? ")
	if result.LastActivityAt.Sub(result.StartedAt) < 3*time.Second || result.EndedAt.Sub(result.LastActivityAt) < idle {
		t.Errorf("started %v, last active %v, ended %v", result.StartedAt, result.LastActivityAt, result.EndedAt)
	}
}

func TestWaitingForAReaderIsNotIdle(t *testing.T) {
	t.Parallel()
	r, w := pipe(t)
	spec := shell(t, "head -c 1000000 /dev/zero")
	spec.Stdout, spec.IdleTimeout = w, idle
	p := start(t, spec)
	must.Do(t, w.Close())
	time.Sleep(idle * 3 / 2)
	n, _ := io.Copy(io.Discard, r)
	equal(t, "read", n, 1000000)
	await(t, p, report.Exited)
}

func TestSuspendedTimeIsNotIdle(t *testing.T) {
	t.Parallel()
	r, w := pipe(t)
	spec := shell(t, "read line")
	spec.Stdin, spec.IdleTimeout = r, idle
	p := start(t, spec)
	must.Do(t, p.Suspend())
	_, _ = w.WriteString("go\n")
	time.Sleep(idle * 3 / 2)
	resumed := time.Now()
	must.Do(t, p.Resume())
	equal(t, "it ended after Resume", await(t, p, report.Exited).EndedAt.After(resumed), true)
}

func TestWallClockRunsWhileSuspended(t *testing.T) {
	t.Parallel()
	spec := shell(t, "exec sleep 600")
	spec.Timeout = idle
	p := start(t, spec)
	must.Do(t, p.Suspend())
	equal(t, "signal", await(t, p, report.Timeout).Signal, "SIGTERM")
}

func TestHooksSeeEveryStreamOneAtATime(t *testing.T) {
	r, w := pipe(t)
	spec := shell(t, "seq 50000 & seq 50000 >&2; wait; read go")
	spec.Sidecars = []runner.Command{sh("echo side; echo go >&3; exec sleep 600")}
	spec.Stdin = r
	spec.Sidecars[0].Files = map[int]*os.File{3: w}
	var seen [2][2]string // Unguarded, for the race detector.
	calls := 0
	spec.OnActivity = func() { calls++ }
	spec.OnChunk = func(chunk runner.Chunk) {
		calls++
		seen[chunk.Command][map[bool]int{true: 1}[chunk.Stderr]] += string(chunk.Data)
	}
	result := run(t, spec, report.Exited)
	equal(t, "all was seen", seen == [2][2]string{{result.Stdout.Text, result.Stderr.Text}, {"side\n", ""}}, true)
	equal(t, "bytes", result.Stdout.Bytes, 288894)
}

func TestHookThatPanicsIsDropped(t *testing.T) {
	spec := shell(t, "seq 50000")
	panics, seen := 0, 0
	spec.OnActivity = func() { panics++; panic("oops") }
	spec.OnChunk = func(chunk runner.Chunk) { seen += len(chunk.Data) }
	result := run(t, spec, report.Exited)
	equal(t, "panics", panics, 1)
	equal(t, "seen and captured", [2]int{seen, len(result.Stdout.Text)}, [2]int{288894, 288894})
	equal(t, "warnings", strings.Join(result.Warnings, ""), "OnActivity panicked and was dropped: oops")
}

func TestHookThatBlocksDefeatsNoDeadline(t *testing.T) {
	for name, c := range map[string]struct {
		script        string
		timeout, idle time.Duration
		want          report.Outcome
	}{
		"wall":  {"echo y; echo e >&2; exec yes", idle, 0, report.Timeout},
		"idle":  {"echo y; echo e >&2; exec yes", 0, idle, report.IdleTimeout},
		"outer": {"echo y; echo e >&2", 0, 0, report.Exited},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			spec := shell(t, c.script)
			spec.OnActivity, spec.Timeout, spec.IdleTimeout = forever(t), c.timeout, c.idle
			spec.ExitGrace, spec.Grace = runner.NoWait, runner.NoWait
			result := run(t, spec, c.want)
			equal(t, "OK", result.OK(), false)
			equal(t, "captured all the same", strings.HasPrefix(result.Stderr.Text+result.Stdout.Text, "e\ny\n"), true)
		})
	}
}

func TestHookMayStopTheRun(t *testing.T) {
	spec := shell(t, "echo enough; exec sleep 600")
	ctx, cancel := context.WithCancel(bounded(t))
	defer cancel()
	spec.OnActivity = cancel
	result, _ := runner.Run(ctx, spec)
	equal(t, "outcome", result.Outcome, report.Stopped)
	equal(t, "stdout", result.Stdout.Text, "enough\n")
}

func TestHookDoesNotHurryASlowWriter(t *testing.T) {
	t.Parallel()
	var delivered atomic.Int64
	spec := shell(t, "head -c 70000 /dev/zero")
	spec.IdleTimeout, spec.OnActivity = idle, func() {}
	spec.Stdout = writerFunc(func(p []byte) (int, error) {
		if delivered.Add(int64(len(p))) == 70000 {
			time.Sleep(idle + 1500*time.Millisecond)
		}
		return len(p), nil
	})
	must.Do(t, run(t, spec, report.Exited).Err())
}
