package runner_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"strings"
	"time"

	"github.com/cgrun/cgrun/pkg/runner"
)

// anyHost lets the examples run where a layer of evidence is missing. Leave
// AllowMissing out, and such a host refuses the run instead.
var anyHost = runner.Layers{Groups: true, Cgroup: true}

// The program's main function has called runner.Init first.
func ExampleRun() {
	result, err := runner.Run(context.Background(), runner.Spec{
		Command:      runner.Command{Args: []string{"sh", "-c", "setsid sleep 600 & echo hello"}},
		Timeout:      time.Minute,
		ExitGrace:    runner.NoWait,
		AllowMissing: anyHost,
	})
	fmt.Print(result.Stdout)
	fmt.Println(err, result.Cleanup.Verdict, result.Cleanup.KilledTotal)
	// Output:
	// hello
	// <nil> clean 1
}

func ExampleResult_Err() {
	_, err := runner.Run(context.Background(), runner.Spec{
		Command:      runner.Command{Args: []string{"sh", "-c", "exit 3"}},
		AllowMissing: anyHost,
	})
	if errors.Is(err, runner.ErrNotClean) {
		log.Fatal(err)
	}
	if exit, ok := errors.AsType[*runner.ExitError](err); ok {
		fmt.Println(exit)
	}
	// Output: exit status 3
}

// Talk to a command, a line at a time.
func ExampleStart() {
	stdin, ask := io.Pipe()
	hear, stdout := io.Pipe()
	spec := runner.Spec{AllowMissing: anyHost}
	spec.Args = []string{"sh", "-c", `while read n; do echo $((n * n)); done`}
	spec.Stdin, spec.Stdout = stdin, stdout
	p, err := runner.Start(context.Background(), spec)
	if err != nil {
		log.Fatal(err)
	}
	go func() { // However the run ends, nobody is left waiting on a pipe.
		p.Wait()
		_, _ = stdin.Close(), stdout.Close()
	}()

	answers := bufio.NewScanner(hear)
	for _, n := range []int{3, 12} {
		_, _ = fmt.Fprintln(ask, n)
		answers.Scan()
		fmt.Println(answers.Text())
	}
	_ = ask.Close()
	fmt.Println(p.Wait().OK())
	// Output:
	// 9
	// 144
	// true
}

// Stop a run as soon as it has said something.
func ExampleOutput_hook() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	spec := runner.Spec{AllowMissing: anyHost}
	spec.Args = []string{"sh", "-c", "echo ready; exec sleep 600"}
	spec.OnChunk = func(chunk runner.Chunk) {
		if bytes.ContainsRune(chunk.Data, '\n') {
			stop()
		}
	}
	result, _ := runner.Run(ctx, spec)
	fmt.Println(strings.TrimSpace(result.Stdout.Text), result.Outcome)
	// Output: ready stopped
}

// A server lives as long as the client that it shares a scratch directory with.
func ExampleSpec_sidecars() {
	server := `cd "$CGRUN_SCRATCH"; echo pong >new; mv new answer; exec sleep 600`
	client := `cd "$CGRUN_SCRATCH"; until cat answer; do sleep 0.1; done`
	result, err := runner.Run(context.Background(), runner.Spec{
		Command:      runner.Command{Args: []string{"sh", "-c", client}},
		Sidecars:     []runner.Command{{Args: []string{"sh", "-c", server}}},
		Scratch:      true,
		Timeout:      time.Minute,
		AllowMissing: anyHost,
	})
	fmt.Print(result.Stdout)
	fmt.Println(err, result.Sidecars[0].Signal)
	// Output:
	// pong
	// <nil> SIGTERM
}
