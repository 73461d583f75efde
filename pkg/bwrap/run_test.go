package bwrap_test

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/bwrap"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
)

func TestMain(m *testing.M) {
	bwrap.Init()
	os.Exit(m.Run())
}

// The example has no Output, since not every host has bwrap.
func TestExample(t *testing.T) {
	testhost.Need(t, testhost.Bwrap)
	Example()
}

// run gives a script a pipe for its output, and fails if any process still
// holds that when Run has returned.
func run(ctx context.Context, t *testing.T, script string, printed func()) (bwrap.Result, error) {
	testhost.Need(t, testhost.Bwrap)
	r, w, err := os.Pipe()
	must.Do(t, err)
	defer r.Close()
	go func() {
		if _, err := io.ReadFull(r, make([]byte, 1)); err == nil {
			printed()
		}
	}()
	result, runErr := bwrap.Run(ctx, bwrap.Policy{Hidden: []string{".env"}},
		bwrap.Command{Args: []string{"sh", "-c", script}, Dir: t.TempDir(), Stdout: w})
	must.Do(t, w.Close())
	state := []unix.PollFd{{Fd: int32(r.Fd())}}
	if _, err := unix.Poll(state, 0); err != nil || state[0].Revents&unix.POLLHUP == 0 {
		t.Errorf("a process outlived Run (%v)", err)
	}
	return result, runErr
}

func TestRunEndsWithItsCommand(t *testing.T) {
	result, err := run(t.Context(), t, `setsid sleep 30 & cat && touch .env; (sleep 0.1; while kill -CONT $$; do sleep 0.1; done) & kill -STOP $$; exit 7`, func() {})
	must.Do(t, err)
	if result.Status.ExitStatus() != 7 || result.Report.ChangedTotal != 1 || len(result.Warnings) != 1 {
		t.Errorf("got %+v", result)
	}
}

func TestRunEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result, err := run(ctx, t, `trap '' TERM; touch .env; setsid sleep 30 & echo; wait`, cancel)
	if !errors.Is(err, context.Canceled) || len(result.Warnings) != 1 {
		t.Errorf("got %+v, %v", result, err)
	}
	if _, err := run(ctx, t, `echo`, func() { t.Error("it ran") }); !errors.Is(err, context.Canceled) || strings.Contains(err.Error(), "not empty") {
		t.Errorf("with a context that had ended: %v", err)
	}
}

func TestRunsErrorsCanBeToldApart(t *testing.T) {
	testhost.Need(t, testhost.Bwrap)
	dir := t.TempDir()
	_, err := bwrap.Run(t.Context(), bwrap.Policy{}, bwrap.Command{Args: []string{"no-such-command"}, Dir: dir})
	if failed, ok := errors.AsType[*pidfdgroup.ExecError](err); !ok || failed.Status() != 127 {
		t.Errorf("a missing program: %v", err)
	}
	must.Do(t, os.WriteFile(dir+"/config.json", []byte(`{"ociVersion": "1.2.0", "root": {"path": ".", "readonly": true},
		"process": {"cwd": "/", "args": ["true"]}, "linux": {"resources": {"pids": {"limit": 9}}}}`), 0o644))
	_, err = bwrap.Run(t.Context(), bwrap.Policy{Bundle: dir}, bwrap.Command{})
	if refusal, ok := errors.AsType[*report.Error](err); !ok || !strings.Contains(refusal.Cause, "linux.resources") {
		t.Errorf("a limit that nothing would enforce: %v", err)
	}
}

func TestARefusalNamesThePolicysField(t *testing.T) {
	_, err := bwrap.Run(t.Context(), bwrap.Policy{AllowHosts: []string{"a/b"}}, bwrap.Command{Args: []string{"true"}})
	refusal, ok := err.(*report.Error) //nolint:errorlint // The documentation promises this very type.
	if !ok || refusal.Code != report.CodeInvalid || refusal.Field != "Sandbox.AllowHosts" || !strings.HasPrefix(refusal.Cause, "Policy.AllowHosts: ") {
		t.Errorf("got %#v", err)
	}
}
