package standby

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/linux/proc"
	"github.com/cgrun/cgrun/internal/linux/reexec"
	"github.com/cgrun/cgrun/internal/linux/sigaction"
	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/run/record"
	"github.com/cgrun/cgrun/internal/sandbox"
	"github.com/cgrun/cgrun/internal/sandbox/pid1"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/report"
)

func TestMain(m *testing.M) {
	if reexec.Is(Role) {
		Main()
	}
	pid1.Init()
	os.Exit(m.Run())
}

// controller plays one, up to its death.
type controller struct {
	*Standby
	t           *testing.T
	path        string
	destination record.Destination
}

func newController(t *testing.T, scopeDir string) *controller {
	c := &controller{t: t, path: filepath.Join(t.TempDir(), "r.json")}
	var err error
	c.destination.File, err = record.OpenFile(c.path, os.OpenFile)
	must.Do(t, err)
	t.Cleanup(c.destination.Close)
	c.destination.Scratch = t.TempDir()
	c.Standby, err = Start(Options{ID: "id", ScopeDir: scopeDir, Destination: &c.destination})
	must.Do(t, err)
	return c
}

// die returns what the standby stored, or nil.
func (c *controller) die() (stored *report.Report) {
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Minute)
	defer cancel()
	defer c.Dismiss(ctx)
	must.Do(c.t, c.lifeline.Close())
	must.Do(c.t, c.process.Wait(ctx))
	data, err := os.ReadFile(c.path)
	must.Do(c.t, err)
	if len(data) > 0 {
		must.Do(c.t, json.Unmarshal(data, &stored))
	}
	return stored
}

// emptied is the report of a run in which every layer read empty.
func (c *controller) emptied() *report.Report {
	empty := report.Layer{State: report.Empty}
	return &report.Report{
		Cleanup: &report.Cleanup{Groups: []report.Group{{Layer: empty}}, Reaper: empty, Cgroup: report.Cgroup{Layer: empty}},
		Scratch: &report.Scratch{Path: c.destination.Scratch},
	}
}

func TestASupervisorsProvisionalReportIsMadeFinalUnderTheRunsOwnID(t *testing.T) {
	c := newController(t, "")
	c.Leave(record.Observations{})
	r := c.emptied()
	r.ID = "another"
	must.Do(t, c.destination.Store(record.Observations{Report: r, Supervised: true, Provisional: true}, time.Time{}))
	if r = c.die(); r == nil || r.ID != "id" || r.Cleanup.Verdict != report.Clean || !r.Cleanup.ControllerLost || !r.Scratch.Kept {
		t.Errorf("stored %+v", r)
	}
}

func TestTheLastWholeOrderCounts(t *testing.T) {
	c := newController(t, "")
	for _, unit := range []string{"first", "second", "torn"} {
		c.Leave(record.Observations{Report: &report.Report{Unit: unit}})
	}
	written, err := c.orders.Stat()
	must.Do(t, err)
	must.Do(t, c.orders.Truncate(written.Size()-1))
	if r := c.die(); r == nil || r.Unit != "second" {
		t.Errorf("stored %+v", r)
	}
}

func TestNoSignalThatCanBeCaughtEndsIt(t *testing.T) {
	c := newController(t, "")
	c.Leave(record.Observations{Report: &report.Report{Unit: "kept"}})
	// It takes its name after it has taken over the signals.
	for deadline := time.Now().Add(time.Minute); proc.Name(c.PID()) != Role && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	for sig := syscall.Signal(1); sig <= sigaction.Last; sig++ {
		if sigaction.All.Has(sig) {
			must.Do(t, c.process.Signal(sig))
		}
	}
	if r := c.die(); r == nil || r.Unit != "kept" {
		t.Errorf("stored %+v", r)
	}
}

func TestAnOrderCanBeWithdrawn(t *testing.T) {
	for name, withdraw := range map[string]func(*controller){
		"by the controller": func(c *controller) { c.Leave(record.Observations{}) },
		"by the supervisor": func(c *controller) { _, _ = c.Lifeline().Write([]byte{1}) },
	} {
		c := newController(t, "")
		c.Leave(record.Observations{Report: &report.Report{}})
		withdraw(c)
		if r := c.die(); r != nil {
			t.Errorf("%s: stored %+v", name, r)
		}
	}
}

func TestOnlyAFinalVerdictRemovesScratch(t *testing.T) {
	for _, keep := range []bool{false, true} {
		c := newController(t, "")
		c.Leave(record.Observations{KeepScratch: keep, Supervised: true, Report: c.emptied()})
		r := c.die()
		if _, err := os.Stat(c.destination.Scratch); (err == nil) != keep || r.Scratch.Kept != keep || !r.Cleanup.ControllerLost {
			t.Errorf("keep %v: %v; stored %+v, %+v", keep, err, r.Scratch, r.Cleanup)
		}
	}
}

func TestProtectedPathsAreCompared(t *testing.T) {
	testhost.Need(t, testhost.Bwrap)
	project := t.TempDir()
	must.Do(t, exec.Command("git", "init", "--quiet", project).Run())
	outside, err := sandbox.Prepare(sandbox.Policy{}, sandbox.Request{Args: []string{"/bin/true"}, Env: []string{}, Dir: project})
	must.Do(t, err)
	defer outside.Close()
	_, err = outside.Open()
	must.Do(t, err)
	plan := outside.Plan()
	must.Do(t, os.WriteFile(filepath.Join(project, ".git/commondir"), []byte("/elsewhere\n"), 0o644))

	c := newController(t, "")
	c.Leave(record.Observations{Report: &report.Report{Sandbox: outside.Report()}, Sandbox: &plan})
	if r := c.die(); r.Sandbox.ChangedTotal != 1 || len(r.Sandbox.Git) != 1 || len(r.Warnings) != 2 {
		t.Errorf("stored %+v with the warnings %q", r.Sandbox, r.Warnings)
	}
}

func TestOnlyItsOwnScopeIsRemoved(t *testing.T) {
	testhost.Need(t, testhost.Cgroup)
	for _, replaced := range []bool{false, true} {
		dir := filepath.Join(testhost.NewCgroup(t), "run.scope")
		c := newController(t, dir)
		must.Do(t, os.Mkdir(dir, 0o755))
		made, err := os.Open(dir)
		must.Do(t, err)
		c.Identify(made)
		must.Do(t, made.Close())
		if replaced {
			must.Do(t, os.Remove(dir))
			must.Do(t, os.Mkdir(dir, 0o755))
		}
		c.die()
		if _, err := os.Stat(dir); (err == nil) != replaced {
			t.Errorf("replaced %v: %v", replaced, err)
		}
	}
}
