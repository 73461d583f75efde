package capture_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/pkg/capture"
)

// patience bounds waits that succeed at once on an idle machine.
const patience = time.Minute

func buffer(tb testing.TB, limit int64) *capture.Buffer {
	tb.Helper()
	keep, err := capture.NewBuffer(limit)
	must.Do(tb, err)
	return keep
}

func osPipe(t *testing.T) (r, w *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	must.Do(t, err)
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return r, w
}

func launch(tb testing.TB, sink capture.Sink, script string) (*capture.Relay, *exec.Cmd) {
	tb.Helper()
	relay, err := capture.NewRelay(sink)
	must.Do(tb, err)
	cmd := exec.CommandContext(tb.Context(), "sh", "-c", script)
	cmd.Stdout = relay.File()
	must.Do(tb, cmd.Start())
	relay.Start()
	return relay, cmd
}

func relayed(tb testing.TB, sink capture.Sink, script string) {
	tb.Helper()
	relay, cmd := launch(tb, sink, script)
	must.Do(tb, cmd.Wait())
	if end := relay.Finish(tb.Context(), time.Now().Add(patience)); end != (capture.Ending{}) {
		tb.Fatalf("ending = %+v", end)
	}
}

func soon(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

// The fast path drops bytes unseen, so it is compared with the model too.
func TestFloodMatchesTheModel(t *testing.T) {
	random := rand.NewChaCha8([32]byte{1})
	data := make([]byte, 12<<20)
	_, _ = random.Read(data)
	path := t.TempDir() + "/data"
	must.Do(t, os.WriteFile(path, data, 0o600))
	for _, limit := range []int{1, 7, 4096, 64 << 10, 300_001, 3 << 20, len(data) - 1, len(data)} {
		for _, block := range []string{"4093", "1M"} {
			keep := buffer(t, int64(limit))
			relayed(t, capture.Sink{Keep: keep}, "dd status=none if="+path+" bs="+block)
			if got, want := keep.Output(), model(data, limit); got != want {
				t.Errorf("limit %d, blocks of %s: %d bytes with %d omitted differ from the model's %d with %d",
					limit, block, got.Bytes, got.OmittedBytes, want.Bytes, want.OmittedBytes)
			}
		}
	}
}

func TestOverflowIsTheFirstByteOverTheLimit(t *testing.T) {
	for script, want := range map[string]int{"printf 1234": 0, "printf 12345": 1, "seq 500000": 1} {
		calls := 0
		relayed(t, capture.Sink{Keep: buffer(t, 4), OnOverflow: func() { calls++ }}, script)
		if calls != want {
			t.Errorf("%s: OnOverflow was called %d times, want %d", script, calls, want)
		}
	}
}

func TestEveryPartOfASinkSeesEverything(t *testing.T) {
	var written, hooked bytes.Buffer
	keep := buffer(t, capture.DefaultLimit)
	relayed(t, capture.Sink{Keep: keep, To: &written, OnChunk: func(p []byte) { hooked.Write(p) }}, "seq 300000")
	want, err := exec.CommandContext(t.Context(), "seq", "300000").Output()
	must.Do(t, err)
	for name, got := range map[string]string{"Keep": keep.Output().Text, "To": written.String(), "OnChunk": hooked.String()} {
		if got != string(want) {
			t.Errorf("%s got %d bytes that are not the %d written", name, len(got), len(want))
		}
	}
}

func TestClosedReaderGivesSIGPIPE(t *testing.T) {
	r, w := osPipe(t)
	must.Do(t, r.Close())
	relay, cmd := launch(t, capture.Sink{To: w}, "exec yes")
	_ = cmd.Wait()
	if status, _ := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signal() != syscall.SIGPIPE {
		t.Errorf("the command ended with %v", cmd.ProcessState)
	}
	if end := relay.Finish(t.Context(), time.Now().Add(patience)); !errors.Is(end.Err, syscall.EPIPE) || end.Abandoned {
		t.Errorf("ending = %+v", end)
	}
}

func TestClosedStandardOutputDoesNotKillTheHost(t *testing.T) {
	if os.Getenv("CAPTURE_TEST_HOST") != "" {
		relay, cmd := launch(t, capture.Sink{To: os.Stdout}, "exec yes")
		_ = cmd.Wait()
		relay.Finish(t.Context(), time.Now().Add(patience))
		syscall.Exit(42)
	}
	r, w := osPipe(t)
	must.Do(t, r.Close())
	self, err := os.Executable()
	must.Do(t, err)
	host := exec.CommandContext(t.Context(), self, "-test.run=^"+t.Name()+"$")
	host.Env, host.Stdout = append(os.Environ(), "CAPTURE_TEST_HOST=1"), w
	if _ = host.Run(); host.ProcessState.ExitCode() != 42 {
		t.Errorf("the host ended with %v", host.ProcessState)
	}
}

func TestStuckSinkCannotHoldFinishNorLoseWhatIsKept(t *testing.T) {
	entered, release := make(chan struct{}, 1), make(chan struct{})
	defer close(release)
	keep := buffer(t, 100)
	relay, err := capture.NewRelay(capture.Sink{Keep: keep, OnChunk: func([]byte) { entered <- struct{}{}; <-release }})
	must.Do(t, err)
	w := reopen(t, relay.File())
	relay.Start()
	_, _ = w.WriteString("first ")
	<-entered
	_, _ = w.WriteString("second")
	must.Do(t, w.Close())
	if end := relay.Finish(soon(t), time.Now()); end != (capture.Ending{Undelivered: true}) {
		t.Errorf("ending = %+v", end)
	}
	if got := keep.Output().Text; got != "first second" {
		t.Errorf("kept %q", got)
	}
}

func reopen(t *testing.T, f *os.File) *os.File {
	t.Helper()
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 3)
	must.Do(t, err)
	dup := os.NewFile(uintptr(fd), f.Name())
	t.Cleanup(func() { _ = dup.Close() })
	return dup
}

func TestSlowReaderGetsEverythingAndKeepsItsFlags(t *testing.T) {
	r, w := osPipe(t)
	relay, cmd := launch(t, capture.Sink{To: w}, "head -c 70000 /dev/zero")
	must.Do(t, cmd.Wait())
	conn, err := w.SyscallConn()
	must.Do(t, err)
	must.Do(t, conn.Control(func(fd uintptr) {
		if flags, _ := unix.FcntlInt(fd, unix.F_GETFL, 0); flags&unix.O_NONBLOCK == 0 {
			t.Error("O_NONBLOCK was cleared")
		}
	}))
	must.Do(t, w.Close())
	ended := make(chan capture.Ending)
	go func() { ended <- relay.Finish(t.Context(), time.Now()) }()
	time.Sleep(50 * time.Millisecond) // The reader is slower than writersBy.
	if n, err := io.Copy(io.Discard, r); n != 70000 || err != nil {
		t.Errorf("read %d bytes, %v", n, err)
	}
	if end := <-ended; end != (capture.Ending{}) {
		t.Errorf("ending = %+v", end)
	}
}

func TestStreamWithAWriterIsAbandoned(t *testing.T) {
	for _, script := range []string{"echo y; exec sleep 600", "exec yes"} {
		seen := capture.NewIdleClock(0, nil)
		keep := buffer(t, 100)
		relay, cmd := launch(t, capture.Sink{Keep: keep, Clock: seen}, script)
		eventually(t, "output", func() bool { return !seen.LastActivity().IsZero() })
		if end := relay.Finish(t.Context(), time.Now().Add(50*time.Millisecond)); end != (capture.Ending{Abandoned: true}) {
			t.Errorf("%s: ending = %+v", script, end)
		}
		if got := keep.Output().Text; !strings.HasPrefix(got, "y\n") {
			t.Errorf("%s: kept %q", script, got)
		}
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
