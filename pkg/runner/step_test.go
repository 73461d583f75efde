package runner_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/bwrap"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

// eachKindOfRun runs a test with the spec of a plain run, a sandboxed one and, as root,
// one of each for another user.
func eachKindOfRun(t *testing.T, test func(t *testing.T, spec runner.Spec)) {
	for _, kind := range []string{"plain", "sandbox", "plain-user", "sandbox-user"} {
		t.Run(kind, func(t *testing.T) {
			spec := shell(t, "")
			spec.Args, spec.Dir = nil, "/"
			if strings.HasSuffix(kind, "user") {
				testhost.Need(t, testhost.Root)
				spec.User = &runner.User{UID: 65534, GID: 65534}
			}
			if strings.HasPrefix(kind, "sandbox") {
				testhost.Need(t, testhost.Bwrap)
				spec.Dir, spec.Sandbox = "/usr/share", &bwrap.Policy{ReadOnly: []string{"/usr/share"}}
			}
			test(t, spec)
		})
	}
}

func open(t *testing.T, spec runner.Spec) *runner.Process {
	t.Helper()
	p, err := runner.Open(bounded(t), spec)
	must.Do(t, err)
	t.Cleanup(func() { p.Stop(); p.Wait() })
	return p
}

func script(text string) runner.Step { return runner.Step{Args: sh(text).Args} }

// startReady starts a step, and returns once it has printed a line.
func startReady(t *testing.T, p *runner.Process, step runner.Step) *runner.Process {
	t.Helper()
	r, w := pipe(t)
	step.Stdout = w
	started, err := p.StartStep(bounded(t), step)
	must.Do(t, errors.Join(err, w.Close()))
	_, err = bufio.NewReader(r).ReadString('\n')
	must.Do(t, err)
	return started
}

// execStep also checks the outcome and the verdict.
func execStep(t *testing.T, p *runner.Process, step runner.Step, outcome report.Outcome, verdict report.Verdict) *runner.Result {
	t.Helper()
	result, err := p.Exec(bounded(t), step)
	if result.Outcome != outcome || result.Cleanup == nil || result.Cleanup.Verdict != verdict {
		t.Fatalf("%q: outcome %s, cleanup %+v, want %s and %s: %v; stderr %q", step.Args, result.Outcome, result.Cleanup, outcome, verdict, err, result.Stderr)
	}
	return result
}

func TestAStepHasTheRunsSurroundingsAndItsOwnReport(t *testing.T) {
	eachKindOfRun(t, func(t *testing.T, spec runner.Spec) {
		spec.Env = []string{"PATH=/usr/bin:/bin", "FROM=run", "BOTH=run"}
		p := open(t, spec)
		step := script(`echo "$FROM $BOTH $PWD $CGRUN_ID/$CGRUN_STEP $(id -u)"; cat >&2; setsid sleep 600 & exit 3`)
		step.Env, step.Stdin, step.ExitGrace = []string{"BOTH=step"}, strings.NewReader("input"), runner.NoWait
		result := execStep(t, p, step, report.Exited, report.Clean)
		uid := os.Getuid()
		if spec.User != nil {
			uid = spec.User.UID
		}
		equal(t, "stdout", result.Stdout.Text, fmt.Sprintf("run step %s %s/1 %d\n", spec.Dir, p.ID(), uid))
		equal(t, "stderr", result.Stderr.Text, "input")
		equal(t, "status", result.ExitStatus(), 3)
		equal(t, "name", fmt.Sprint(result.ID, " ", result.Run, "/", result.Step), p.ID()+"/1 "+p.ID()+"/1")
		equal(t, "killed", result.Cleanup.KilledTotal, 1)
		execStep(t, p, runner.Step{Args: []string{"no-such-program"}}, report.ExecFailed, report.Clean)

		p.Stop()
		closed := await(t, p, report.Stopped)
		if !closed.OK() || closed.ExitStatus() != 0 || closed.Cleanup.KilledTotal != 0 || closed.Steps.Total != 2 || closed.Steps.Failed != 2 || closed.Steps.Listed[0].Step != 1 {
			t.Errorf("the run ended with %v: %+v, %+v", closed.Err(), closed.Cleanup, closed.Steps)
		}
		late, err := p.Exec(bounded(t), script("true"))
		if !errors.Is(err, runner.ErrRefused) || late.Error.Code != report.CodeEnded {
			t.Errorf("a step after the end gave %v", err)
		}
	})
}

func TestOneStepsTroubleLeavesItsSiblingRunning(t *testing.T) {
	eachKindOfRun(t, func(t *testing.T, spec runner.Spec) {
		p := open(t, spec)
		sibling := startReady(t, p, script(`trap 'exit 42' TERM; echo; while :; do sleep 0.05; done`))

		deaf := script(`trap '' TERM; setsid sleep 600 & sleep 600`)
		deaf.Timeout, deaf.Grace = 300*time.Millisecond, 50*time.Millisecond
		execStep(t, p, deaf, report.Timeout, report.Clean)
		lost := execStep(t, p, script(`setsid sleep 600 & kill -KILL $PPID; sleep 600`), report.SupervisorLost, report.Forced)
		equal(t, "status without a subreaper", lost.ExitStatus(), 123)
		execStep(t, p, script(`kill -STOP $PPID; exit 0`), report.Exited, report.Clean)

		sibling.Stop()
		if result := await(t, sibling, report.Stopped); result.ExitCode == nil || *result.ExitCode != 42 {
			t.Errorf("the sibling ended with %+v", result.Status)
		}
		p.Stop()
		await(t, p, report.Stopped)
	})
}

func TestLiveStepsEndWithTheirRunAndAreNotItsLeftovers(t *testing.T) {
	eachKindOfRun(t, func(t *testing.T, spec runner.Spec) {
		for _, waitAll := range []bool{false, true} {
			stdin, endInput := pipe(t)
			spec.Args, spec.Stdin, spec.WaitAll, spec.Grace = []string{"cat"}, stdin, waitAll, time.Second
			p := start(t, spec)
			polite := startReady(t, p, script(`echo; exec sleep 600`))
			deaf := startReady(t, p, script(`trap '' TERM; setsid sleep 600 & echo; wait`))
			must.Do(t, endInput.Close())

			result := await(t, p, report.Exited)
			if !result.OK() || result.Cleanup.KilledTotal != 0 || result.Steps == nil || result.Steps.Total != 2 {
				t.Errorf("the run ended with %v: %+v, %+v", result.Err(), result.Cleanup, result.Steps)
			}
			equal(t, "the polite step's signal", await(t, polite, report.Stopped).Signal, "SIGTERM")
			equal(t, "the deaf step's signal", await(t, deaf, report.Stopped).Signal, "SIGKILL")
		}
	})
}

func TestKeptLeftoversOutliveTheirLeaderAndItsStreams(t *testing.T) {
	eachKindOfRun(t, func(t *testing.T, spec runner.Spec) {
		p := open(t, spec)
		goOn, tellToGoOn := pipe(t)
		wrote, sayWrote := pipe(t)
		step := script(`(read line <&3; echo later && echo wrote >&4; exec sleep 600) & echo now; exit 5`)
		step.KeepLeftovers, step.Files = true, map[int]*os.File{3: goOn, 4: sayWrote}
		result, _ := p.Exec(bounded(t), step)
		if result.Cleanup != nil || result.ExitStatus() != 5 || result.Stdout.String() != "now\n" || errors.Is(result.Err(), runner.ErrNotClean) {
			t.Fatalf("got %+v: %v", result.Report, result.Err())
		}
		must.Do(t, errors.Join(tellToGoOn.Close(), sayWrote.Close()))
		line, err := bufio.NewReader(wrote).ReadString('\n')
		equal(t, "the leftover's word", fmt.Sprint(line, err), "wrote\n<nil>")

		p.Stop()
		if final := await(t, p, report.Stopped).Steps.Listed[0]; final.Cleanup.Verdict != report.Clean || final.Cleanup.KilledTotal != 1 || *final.ExitCode != 5 {
			t.Errorf("the step's final report is %+v", final)
		}
	})
}

func TestAStepEndsWithTheStepThatItIsIn(t *testing.T) {
	eachKindOfRun(t, func(t *testing.T, spec runner.Spec) {
		p := open(t, spec)
		outer := startReady(t, p, script(`echo; exec sleep 600`))
		inner, err := outer.StartStep(bounded(t), runner.Step{Args: []string{"sleep", "600"}, Detach: true})
		must.Do(t, err)
		outer.Stop()
		outerResult, innerResult := await(t, outer, report.Stopped), await(t, inner, report.Stopped)
		if innerResult.ParentStep != 1 || outerResult.Cleanup.KilledTotal != 0 || !strings.HasSuffix(innerResult.Cleanup.Cgroup.Path, "/step-1/step-2") {
			t.Errorf("the outer step has %+v, and the inner %+v", outerResult.Cleanup, innerResult.Report)
		}
	})
}

func TestAnOpenRunIdlesOnlyWithoutAStep(t *testing.T) {
	spec := shell(t, "")
	spec.Args, spec.IdleTimeout = nil, 2*time.Second
	p := open(t, spec)
	execStep(t, p, runner.Step{Args: []string{"sleep", "2.2"}}, report.Exited, report.Clean)
	await(t, p, report.IdleTimeout)
}

func TestEventsAreFollowedFromAnotherConnectionUntilTheEnd(t *testing.T) {
	spec := shell(t, "")
	spec.Args = nil
	p := open(t, spec)
	control, err := runner.Connect(p.ID())
	must.Do(t, err)
	_, err = control.Exec(bounded(t), script("exit 0"))
	must.Do(t, err)
	var kinds []report.EventKind
	must.Do(t, control.Events(bounded(t), true, func(event report.Event) bool {
		if kinds = append(kinds, event.Kind); event.Kind == report.StepEnded {
			p.Stop()
		}
		return true
	}))
	equal(t, "events", fmt.Sprint(kinds), "[step_started step_ended run_ended]")
}

func TestCancellingAContextStopsItsStep(t *testing.T) {
	spec := shell(t, "")
	spec.Args = nil
	ctx, cancel := context.WithCancel(bounded(t))
	step, err := open(t, spec).StartStep(ctx, script("exec sleep 600"))
	must.Do(t, err)
	cancel()
	if err := await(t, step, report.Stopped).Err(); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestManyStepsAtOnceLeaveNoDescriptor(t *testing.T) {
	eachKindOfRun(t, func(t *testing.T, spec runner.Spec) {
		p := open(t, spec)
		count := func(steps int) int {
			stdin, endInput := pipe(t)
			var started, ended sync.WaitGroup
			started.Add(steps)
			for range steps {
				ended.Go(func() {
					step, err := p.StartStep(bounded(t), runner.Step{Args: []string{"cat"}, Streams: runner.Streams{Stdin: stdin}})
					started.Done()
					if err = errors.Join(err, step.Wait().Err()); err != nil {
						t.Error(err)
					}
				})
			}
			started.Wait()
			must.Do(t, errors.Join(endInput.Close(), stdin.Close()))
			ended.Wait()
			return descriptors(t)
		}
		// The controller closes its end of a step's connection just after the client has.
		first := count(1)
		count(200)
		eventually(t, "the descriptors to be closed", func() bool { return descriptors(t) <= first })
	})
}
