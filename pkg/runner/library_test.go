package runner_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

func TestErrCanBeInspected(t *testing.T) {
	err := run(t, shell(t, "exit 3"), report.Exited).Err()
	if exit, ok := errors.AsType[*runner.ExitError](err); !ok || *exit.ExitCode != 3 {
		t.Errorf("exit 3 gives %v", err)
	}

	spec := shell(t, "exec sleep 600")
	spec.Timeout = 50 * time.Millisecond
	equal(t, "ErrTimeout", errors.Is(run(t, spec, report.Timeout).Err(), runner.ErrTimeout), true)

	spec = shell(t, "true")
	spec.Dir = "/no/such/place"
	result, err := runner.Run(t.Context(), spec)
	if _, ok := errors.AsType[*report.Error](err); !ok || !errors.Is(err, runner.ErrRefused) || !strings.Contains(err.Error(), spec.Dir) {
		t.Errorf("a missing directory gives %v", err)
	}
	equal(t, "a refusal's stdout", result.Stdout.String(), "")
}

func TestCommandIsLookedUpInItsOwnPath(t *testing.T) {
	dir := t.TempDir()
	must.Do(t, os.Symlink("/bin/echo", dir+"/only-here"))
	spec := shell(t, "")
	spec.Args, spec.Env = []string{"only-here", "found"}, []string{"PATH=" + dir}
	equal(t, "stdout", run(t, spec, report.Exited).Stdout.Text, "found\n")

	spec.Args = []string{"true"}
	_, err := runner.Run(t.Context(), spec)
	equal(t, "ErrExecFailed", errors.Is(err, runner.ErrExecFailed), true)
}

func TestCancellingIsAStopWithAFullTeardown(t *testing.T) {
	cause := errors.New("the user went away")
	ctx, cancel := context.WithCancelCause(bounded(t))
	defer cancel(nil)
	spec := shell(t, `trap 'echo tidied; exit' TERM; setsid sh -c 'echo up; exec sleep 600' & wait`)
	spec.OnActivity = func() { cancel(cause) }
	result, err := runner.Run(ctx, spec)
	if !errors.Is(err, runner.ErrStopped) || !errors.Is(err, cause) || errors.Is(err, runner.ErrNotClean) {
		t.Errorf("err = %v", err)
	}
	equal(t, "stdout", result.Stdout.Text, "up\ntidied\n")
	if sentence := result.Leftovers(); !strings.Contains(sentence, "killed 1 leftover process") || !strings.Contains(sentence, "nothing is left") {
		t.Errorf("Leftovers = %q", sentence)
	}
}

func TestConversationAndSignals(t *testing.T) {
	stdin, ask := pipe(t)
	hear, stdout := pipe(t)
	spec := shell(t, `trap 'exit 9' USR1; while read line; do echo "<$line>"; done`)
	spec.Stdin, spec.Stdout = stdin, stdout
	p := start(t, spec)
	must.Do(t, errors.Join(stdin.Close(), stdout.Close()))
	answers := bufio.NewScanner(hear)
	for _, question := range []string{"one", "two"} {
		_, _ = fmt.Fprintln(ask, question)
		answers.Scan()
		equal(t, "answer", answers.Text(), "<"+question+">")
	}
	must.Do(t, p.Signal(syscall.SIGUSR1))
	must.Do(t, ask.Close())
	equal(t, "exit code", *await(t, p, report.Exited).ExitCode, 9)
	for _, err := range []error{p.Signal(syscall.SIGUSR1), p.Suspend(), p.Resume(), p.Resize()} {
		equal(t, "after the end", errors.Is(err, os.ErrProcessDone), true)
	}
}

func TestSidecarsHaveTheirOwnStreamsAndStatus(t *testing.T) {
	spec := shell(t, `cd "$CGRUN_SCRATCH"; until test -e server -a -s job && ! test -e "/proc/$(cat job)"; do sleep 0.01; done; echo main`)
	job := sh(`cat >&2; echo $$ >"$CGRUN_SCRATCH/job"; exit 5`)
	job.Stdin = strings.NewReader("its input")
	spec.Scratch = true
	spec.Sidecars = []runner.Command{sh(`echo serving; : >"$CGRUN_SCRATCH/server"; exec sleep 600`), job}
	result := run(t, spec, report.Exited)
	must.Do(t, result.Err())
	equal(t, "groups", len(result.Cleanup.Groups), 3)
	equal(t, "main", result.Stdout.Text, "main\n")
	equal(t, "server", result.Sidecars[0].Stdout.Text+result.Sidecars[0].Signal, "serving\nSIGTERM")
	equal(t, "job", fmt.Sprint(result.Sidecars[1].Stderr, *result.Sidecars[1].ExitCode), "its input 5")
	_, err := os.Stat(result.Scratch.Path)
	equal(t, "scratch is gone", errors.Is(err, os.ErrNotExist), true)
}

func TestSamplerReportsUntilTheEnd(t *testing.T) {
	var samples atomic.Int32
	spec := shell(t, "exec sleep 600")
	spec.Sampler = &runner.Sampler{Interval: 5 * time.Millisecond, Func: func(usage report.Usage) {
		if usage.CPUSeconds != nil && usage.WallSeconds != nil {
			samples.Add(1)
		}
	}}
	p := start(t, spec)
	eventually(t, "samples", func() bool { return samples.Load() >= 3 })
	p.Stop()
	await(t, p, report.Stopped)
	last := samples.Load()
	time.Sleep(10 * spec.Sampler.Interval)
	equal(t, "samples after the end", samples.Load()-last, 0)
}

func TestSamplerThatHangsKeepsScratch(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	block, entered := forever(t), make(chan struct{})
	spec := shell(t, "exec sleep 600")
	spec.Scratch = true
	spec.Sampler = &runner.Sampler{Interval: time.Millisecond, Func: func(report.Usage) { close(entered); block() }}
	p := start(t, spec)
	<-entered
	p.Stop()
	result := await(t, p, report.Stopped)
	equal(t, "kept", result.Scratch.Kept, true)
	must.Do(t, os.Remove(result.Scratch.Path))
}

func TestTheCommandWaitsForItsNamedSidecars(t *testing.T) {
	spec := shell(t, `cat "$CGRUN_SCRATCH/served"`)
	spec.Scratch = true
	server := `sleep 0.1; echo $WORD >"$CGRUN_SCRATCH/served"; echo up; exec sleep 600`
	spec.NamedSidecars = []runner.Sidecar{{Name: "db", Args: sh(server).Args, Env: []string{"WORD=hello"}, ReadyLine: "up"}}
	result, err := runner.Run(t.Context(), spec)
	if err != nil || result.Stdout.Text != "hello\n" || result.Sidecars[0].Signal != "SIGTERM" {
		t.Errorf("got %v, %v and %+v", err, result.Stdout, result.Sidecars)
	}

	spec.NamedSidecars[0].Args = sh("echo broken; exit 3").Args
	result, err = runner.Run(t.Context(), spec)
	if !errors.Is(err, runner.ErrSidecarFailed) || result.ExitCode != nil || !slices.Equal(result.Sidecars[0].LastLines, []string{"broken"}) {
		t.Errorf("got %v and %+v", err, result.Sidecars)
	}
}
