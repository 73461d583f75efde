package runner_test

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

// patience bounds waits that succeed at once on an idle machine.
const patience = time.Minute

func TestMain(m *testing.M) {
	runner.Init()
	os.Exit(m.Run())
}

func sh(script string) runner.Command { return runner.Command{Args: []string{"sh", "-c", script}} }

// shell returns a Spec that runs script wherever this host can place it.
func shell(t *testing.T, script string) runner.Spec {
	t.Helper()
	testhost.Need(t, testhost.GroupSignals)
	spec := runner.Spec{Command: sh(script)}
	if !testhost.Has(testhost.Systemd) {
		spec.Scope.Parent = testhost.NewCgroup(t)
	}
	return spec
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func start(t *testing.T, spec runner.Spec) *runner.Process {
	t.Helper()
	p, err := runner.Start(bounded(t), spec)
	must.Do(t, err)
	t.Cleanup(func() { p.Stop(); p.Wait() })
	return p
}

// run also checks the outcome, and that the cleanup is clean.
func run(t *testing.T, spec runner.Spec, want report.Outcome) *runner.Result {
	t.Helper()
	return await(t, start(t, spec), want)
}

func await(t *testing.T, p *runner.Process, want report.Outcome) *runner.Result {
	t.Helper()
	result := p.Wait()
	if result.Outcome != want || result.Cleanup.Verdict != report.Clean {
		t.Fatalf("outcome %s, want %s: %v; stderr %q; warnings %q", result.Outcome, want, result.Err(), result.Stderr, result.Warnings)
	}
	return result
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %#v, want %#v", what, got, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func pipe(t *testing.T) (r, w *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	must.Do(t, err)
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return r, w
}

// writerFunc is a writer that cannot be compared.
type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// forever returns a function that blocks until the test is over.
func forever(t *testing.T) func() {
	over := make(chan struct{})
	t.Cleanup(func() { close(over) })
	return func() { <-over }
}
