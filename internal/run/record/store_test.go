package record_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/run/record"
	"github.com/cgrun/cgrun/internal/state/history"
	"github.com/cgrun/cgrun/pkg/report"
)

// begin starts a run whose output is relayed, and whose command exits with 0.
func begin(t *testing.T, h *report.History, path string) (*record.Destination, *report.Report) {
	t.Helper()
	d, r := open(t, path)
	d.History, d.Relayed = h, true
	r.Schema, r.Outcome, r.ExitCode = report.Schema, report.Exited, new(0)
	d.Begin(r, "")
	return d, r
}

func storeProvisional(t *testing.T, d *record.Destination, r report.Report) {
	t.Helper()
	r.Cleanup = new(*r.Cleanup)
	must.Do(t, d.Store(record.Observations{Report: &r, Supervised: true, Provisional: true}, time.Time{}))
}

func TestAProvisionalReportIsNotReadWhileItsControllerLives(t *testing.T) {
	h, path := &report.History{Dir: t.TempDir()}, filepath.Join(t.TempDir(), "r.json")
	d, r := begin(t, h, path)
	storeProvisional(t, d, *r)
	pruned, err := history.Prune(*h, history.PruneOptions{Before: time.Now().Add(time.Hour)})
	must.Do(t, err)
	ids, _ := h.IDs()
	inFile, _ := os.ReadFile(path)
	if _, err := h.Load(r.ID); !errors.Is(err, fs.ErrNotExist) || len(ids)+len(pruned)+len(inFile) > 0 {
		t.Errorf("Load: %v; ids %q; pruned %q; the file has %q", err, ids, pruned, inFile)
	}
	_, err = os.Stat(path + ".provisional")
	must.Do(t, err)

	store(t, d, r, time.Minute)
	if got, err := h.Load(r.ID); err != nil || got.ExitStatus() != 0 || got.Cleanup.ControllerLost {
		t.Errorf("the final record is %+v, %v", got, err)
	}
	inHistory, _ := filepath.Glob(h.Dir + "/mine*")
	if beside, _ := filepath.Glob(path + "*"); len(inHistory) != 1 || len(beside) != 1 {
		t.Errorf("what is left: %q, %q", inHistory, beside)
	}
}

func TestAProvisionalReportIsFinalOnceItsControllerIsDead(t *testing.T) {
	h := &report.History{Dir: t.TempDir()}
	d, r := begin(t, h, filepath.Join(t.TempDir(), "r.json"))
	storeProvisional(t, d, *r)
	d.Close()
	for _, when := range []string{"before pruning", "after pruning"} {
		ids, _ := h.IDs()
		got, err := h.Load(r.ID)
		if err != nil || len(ids) != 1 || got.Cleanup.Verdict != report.Clean || !got.Cleanup.ControllerLost || !got.Scratch.Kept {
			t.Fatalf("%s: %q, %+v, %v", when, ids, got, err)
		}
		if got.ExitStatus() != 125 || got.Error.Code != report.CodeStreamFailed {
			t.Errorf("%s: undelivered output gives %d, %v", when, got.ExitStatus(), got.Error)
		}
		_, err = history.Prune(*h, history.PruneOptions{})
		must.Do(t, err)
	}
	_, err := os.Stat(filepath.Join(h.Dir, "mine.json"))
	must.Do(t, err)
}

func TestAnIDThatIsUsedAgainNeverAnswersWithTheOtherRunsRecord(t *testing.T) {
	h, path := &report.History{Dir: t.TempDir()}, filepath.Join(t.TempDir(), "r.json")
	first, r := begin(t, h, path)
	twin, twinReport := begin(t, h, path)
	store(t, twin, twinReport, time.Minute)
	if _, err := h.Load(r.ID); err == nil || len(twinReport.Warnings) != 1 {
		t.Errorf("a second live run recorded itself: %v, %q", err, twinReport.Warnings)
	}
	store(t, first, r, time.Minute)
	_, err := h.Load(r.ID)
	must.Do(t, err)

	killed, _ := begin(t, h, path)
	killed.Close()
	if got, err := h.Load(r.ID); err == nil {
		t.Errorf("a run that left no record has %+v", got)
	}
}

func TestTheVerdictAndTheNamesAreTheWritersInAnyProcess(t *testing.T) {
	var files protocol.Files
	d := record.Import((&record.Destination{Names: fault.Names{"Nice": "--nice"}}).Export(&files), &files)
	r := &report.Report{Cleanup: cleanup(report.Empty, report.Empty, report.Populated, report.Empty), Warnings: []string{"drop " + fault.Nice.String()}}
	r.Cleanup.Verdict = report.Clean
	if store(t, &d, r, time.Minute); r.Cleanup.Verdict != report.Unclean || r.Warnings[0] != "drop --nice" {
		t.Errorf("stored %+v, %q", r.Cleanup, r.Warnings)
	}
}
