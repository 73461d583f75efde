package runner_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

func TestOutputIsCapturedExactlyByDefault(t *testing.T) {
	result := run(t, shell(t, `readlink /proc/self/fd/0; printf 'a\377\0' >&2`), report.Exited)
	equal(t, "stdout", *result.Stdout, report.Output{Text: "/dev/null\n", Bytes: 10})
	equal(t, "stderr", result.Stderr.Text, "a\xff\x00")
	equal(t, "OK", result.OK(), true)
	equal(t, "stdin_unread", result.StdinUnread, nil)
}

func TestTruncatedOutputIsNotOK(t *testing.T) {
	spec := shell(t, "printf 0123456789")
	spec.Capture = 4
	result := run(t, spec, report.Exited)
	equal(t, "stdout", result.Stdout.Text, "01\n[... 6 bytes omitted ...]\n89")
	equal(t, "ErrOutputLimit", errors.Is(result.Err(), runner.ErrOutputLimit), true)
}

func TestStopOnOverflow(t *testing.T) {
	for script, want := range map[string]report.Outcome{
		"printf 1234; printf 1234 >&2": report.Exited,
		"printf 12345":                 report.OutputLimit,
		"printf 12345 >&2; sleep 600":  report.OutputLimit,
	} {
		spec := shell(t, script)
		spec.Capture, spec.StopOnOverflow = 4, true
		run(t, spec, want)
	}
}

func TestStrictOutputAppearsOnlyOnSuccess(t *testing.T) {
	for script, want := range map[string]report.Outcome{
		"exit 0": report.Exited, "exit 1": report.Exited, "kill $$": report.Signaled, "seq 99 >&2": report.OutputLimit,
	} {
		spec := shell(t, `echo "$WORD"; `+script)
		spec.Env = []string{"WORD=secret"}
		spec.Strict, spec.Capture, spec.ReportFile = true, 20, t.TempDir()+"/report"
		result := run(t, spec, want)
		stored, err := os.ReadFile(spec.ReportFile)
		must.Do(t, err)
		returned, err := json.Marshal(result)
		must.Do(t, err)
		equal(t, script+": OK", result.OK(), script == "exit 0")
		equal(t, script+": stored", bytes.Contains(stored, []byte("secret")), result.OK())
		equal(t, script+": returned", bytes.Contains(returned, []byte("secret")), result.OK())
	}
}

func TestBadOutputOptionsAreRefused(t *testing.T) {
	for cause, output := range map[string]runner.Output{
		"-1 bytes":      {Capture: -1},
		"1 GiB":         {Capture: 1 << 40},
		"strict output": {Strict: true, OnChunk: func(runner.Chunk) {}},
		"mode 9":        {Terminal: 9},
	} {
		spec := shell(t, "true")
		spec.Output = output
		_, checkErr := runner.Check(spec)
		_, runErr := runner.Run(t.Context(), spec)
		if checkErr == nil || !errors.Is(runErr, runner.ErrRefused) || !strings.Contains(runErr.Error(), cause) {
			t.Errorf("%s: Check gives %v, and Run %v", cause, checkErr, runErr)
		}
	}
}

func TestFileIsHandedOverUnlessItIsWatched(t *testing.T) {
	for _, idle := range []time.Duration{0, time.Hour} {
		file, err := os.Create(t.TempDir() + "/out")
		must.Do(t, err)
		spec := shell(t, "test -f /dev/stdout; echo $?; echo b >&2; echo c")
		spec.Stdout, spec.Stderr, spec.IdleTimeout = file, file, idle
		p := start(t, spec)
		must.Do(t, file.Close())
		equal(t, "captured", await(t, p, report.Exited).Stdout, nil)
		got, err := os.ReadFile(file.Name())
		must.Do(t, err)
		equal(t, "the file", string(got), map[bool]string{true: "0", false: "1"}[idle == 0]+"\nb\nc\n")
	}
}

func TestOneWriterServesSeveralStreams(t *testing.T) {
	var out bytes.Buffer
	for _, to := range []io.Writer{&out, writerFunc(out.Write)} {
		out.Reset()
		spec := shell(t, "head -c 300000 /dev/zero & head -c 300000 /dev/zero >&2; wait")
		spec.Stdout, spec.Stderr, spec.Capture = to, to, 1<<20
		result := run(t, spec, report.Exited)
		equal(t, "written", out.Len(), 600000)
		equal(t, "captured as well", result.Stderr.Bytes, 300000)
	}
}

func TestWriterThatFails(t *testing.T) {
	for failure, reported := range map[error]bool{io.ErrClosedPipe: false, syscall.ENOSPC: true} {
		spec := shell(t, "exec yes")
		spec.Stdout = writerFunc(func([]byte) (int, error) { return 0, failure })
		result := run(t, spec, report.Signaled)
		equal(t, "signal", result.Signal, "SIGPIPE")
		equal(t, "reported", errors.Is(result.Err(), failure), reported)
	}
}

func TestWriterThatBlocksCannotHoldTheRun(t *testing.T) {
	for _, script := range []string{"exec yes", "echo done"} {
		block := forever(t)
		spec := shell(t, script)
		spec.Stdout, spec.Timeout = writerFunc(func(p []byte) (int, error) { block(); return len(p), nil }), 2*time.Second
		result := run(t, spec, report.Timeout)
		equal(t, "warned", strings.Contains(strings.Join(result.Warnings, ""), "stdout was not delivered"), true)
	}
}

func TestSlowReaderGetsTheEndOfTheOutput(t *testing.T) {
	r, w := pipe(t)
	spec := shell(t, "head -c 70000 /dev/zero")
	spec.Stdout, spec.IdleTimeout = w, time.Hour
	spec.ExitGrace, spec.Grace, spec.KillWait = runner.NoWait, runner.NoWait, runner.NoWait
	p := start(t, spec)
	must.Do(t, w.Close())
	time.Sleep(3 * time.Second) // Longer than any wait of the teardown.
	n, err := io.Copy(io.Discard, r)
	must.Do(t, err)
	equal(t, "read", n, 70000)
	must.Do(t, await(t, p, report.Exited).Err())
}

func TestStopEndsTheWaitForAReader(t *testing.T) {
	block, entered := forever(t), make(chan struct{})
	spec := shell(t, "echo done")
	spec.Stdout = writerFunc(func(p []byte) (int, error) { close(entered); block(); return len(p), nil })
	p := start(t, spec)
	<-entered
	p.Stop()
	await(t, p, report.Stopped)
}

func TestPipeHeldOutsideTheRunIsAbandoned(t *testing.T) {
	dir := t.TempDir()
	spec := shell(t, "echo kept; echo $$ >pid.new; mv pid.new pid; read go")
	r, w := pipe(t)
	spec.Stdin, spec.Dir, spec.KillWait = r, dir, time.Second
	p := start(t, spec)
	var pid []byte
	eventually(t, "the command", func() bool { pid, _ = os.ReadFile(dir + "/pid"); return pid != nil })
	held, err := os.OpenFile("/proc/"+string(bytes.TrimSpace(pid))+"/fd/1", os.O_WRONLY, 0)
	must.Do(t, err)
	defer held.Close()
	must.Do(t, w.Close())
	result := p.Wait()
	equal(t, "abandoned", result.Cleanup.CaptureAbandoned, true)
	equal(t, "verdict", result.Cleanup.Verdict, report.Unclean)
	equal(t, "stdout", result.Stdout.Text, "kept\n")
}

func TestSuppliedInput(t *testing.T) {
	const size = 1 << 20
	for script, unread := range map[string]int64{"true": size, "dd bs=10 count=1 2>&1": size - 10, "cat >/dev/null": 0} {
		spec := shell(t, script)
		spec.Stdin = bytes.NewReader(make([]byte, size))
		result := run(t, spec, report.Exited)
		equal(t, script+": stdin_unread", *result.StdinUnread, unread)
		must.Do(t, result.Err())
	}
}

func TestInputThatFailsIsNotOK(t *testing.T) {
	spec := shell(t, "cat")
	spec.Stdin = iotest.ErrReader(syscall.EIO)
	equal(t, "reported", errors.Is(run(t, spec, report.Exited).Err(), syscall.EIO), true)
}

func TestAnotherUserCanReopenItsStreams(t *testing.T) {
	testhost.Need(t, testhost.Root)
	for _, mode := range []runner.TerminalMode{runner.TerminalNever, runner.TerminalAlways} {
		spec := shell(t, "cat /dev/stdin >/dev/stdout")
		spec.Stdin, spec.Dir, spec.Terminal = strings.NewReader("mine\n"), "/", mode
		spec.User = &runner.User{UID: 65534, GID: 65534}
		equal(t, "stdout", run(t, spec, report.Exited).Stdout.Text, "mine\n")
	}
}

func TestTerminalWithoutOneOfTheCallers(t *testing.T) {
	spec := shell(t, "test -t 0 && test -t 1 && ! test -t 2 && cat >/dev/tty; echo apart >&2")
	spec.Stdin, spec.Terminal = strings.NewReader("typed\n"), runner.TerminalAlways
	result := run(t, spec, report.Exited)
	equal(t, "stdout", result.Stdout.Text, "typed\n")
	equal(t, "stderr", result.Stderr.Text, "apart\n")
	equal(t, "killed", result.Cleanup.KilledTotal, 0)
}

// The feeder's count would be 0 here, although the command has read nothing.
func TestInputTypedOnAPtyHasNoUnreadCount(t *testing.T) {
	spec := shell(t, "test -t 0")
	spec.Stdin, spec.Terminal = strings.NewReader("never read\n"), runner.TerminalAlways
	spec.Sidecars = []runner.Command{sh("exec sleep 600")}
	spec.Sidecars[0].Stdin = strings.NewReader("piped\n")
	result := run(t, spec, report.Exited)
	must.Do(t, result.Err())
	equal(t, "stdin_unread", result.StdinUnread, nil)
	equal(t, "the sidecar's stdin_unread", *result.Sidecars[0].StdinUnread, 6)
}
