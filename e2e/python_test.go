package e2e_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
)

// withPythonClient lets the arena's commands import the client, and returns its directory.
func withPythonClient(a *arena) string {
	dir, err := filepath.Abs("../clients/python")
	must.Do(a.t, err)
	a.env = append(a.env, "PYTHONPATH="+dir, "PYTHONDONTWRITEBYTECODE=1", "PYTHONWARNINGS=error")
	return dir
}

func TestPythonClient(t *testing.T) {
	t.Parallel()
	testhost.Once(t)
	a := newArena(t, testhost.Disposable, testhost.Bwrap)
	got := a.run("0", "python3", "-m", "unittest", "discover", "-v", "-s", withPythonClient(a)+"/tests")
	if !strings.HasSuffix(got.stderr, "\nOK\n") || strings.Contains(got.stderr, "Ran 0 tests") || strings.Contains(got.stderr, "Warning") {
		t.Error(got.stderr)
	}
}

// The manual's page on steps opens with the example, and with what it prints.
func TestPythonExample(t *testing.T) {
	t.Parallel()
	a := newArena(t, testhost.Controllers, testhost.Bwrap, testhost.User)
	example := withPythonClient(a) + "/examples/harness.py"
	source, err := os.ReadFile(example)
	must.Do(t, err)
	page, err := os.ReadFile("../docs/steps.md")
	must.Do(t, err)
	if shown := blocks(string(page), "python")[0]; !strings.HasSuffix(string(source), "\n\n"+shown) {
		t.Errorf("the page's example is not %s", example)
	}
	if got, want := a.run("0", "python3", example).stdout, blocks(string(page), "text")[0]; got != want {
		t.Errorf("the page says:\n%s\nbut the example prints:\n%s", want, got)
	}
}

func TestPythonInTheManual(t *testing.T) {
	t.Parallel()
	testhost.Once(t)
	a := newArena(t, testhost.Disposable, testhost.Bwrap)
	withPythonClient(a)
	page, err := os.ReadFile("../docs/serve.md")
	must.Do(t, err)
	for _, code := range blocks(string(page), "python") {
		a.run("0", "python3", "-c", code)
	}
}
