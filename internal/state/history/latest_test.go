package history_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/state/history"
	"github.com/cgrun/cgrun/pkg/report"
)

func TestOtherRunsDoNotCrowdOutAJobsLastRunAndSuccess(t *testing.T) {
	h := report.History{Dir: t.TempDir()}
	save := func(id, unit string, status int) {
		must.Do(t, history.Save(h, &report.Report{
			Schema: report.Schema, ID: id, Unit: unit, Outcome: report.Exited,
			Status: report.Status{ExitCode: &status}, Cleanup: &report.Cleanup{Verdict: report.Clean},
		}))
	}
	for i, id := range []string{"oldsuccess", "success", "oldfailure", "failure"} {
		save(id, "nightly.scope", i/2)
		yesterday := time.Now().Add(-24 * time.Hour)
		must.Do(t, os.Chtimes(filepath.Join(h.Dir, id+".json"), yesterday, yesterday))
	}
	for i := range 1000 {
		save(fmt.Sprint("x", i), "", 0)
	}
	keptAfter := func(o history.PruneOptions) []string {
		_, err := history.Prune(h, o)
		must.Do(t, err)
		ids, err := h.IDs()
		must.Do(t, err)
		return slices.DeleteFunc(ids, func(id string) bool { return id[0] == 'x' })
	}
	if kept := keptAfter(history.PruneOptions{}); !slices.Equal(kept, []string{"failure", "success"}) {
		t.Errorf("kept %q", kept)
	}
	if kept := keptAfter(history.PruneOptions{Before: time.Now().Add(-time.Hour)}); len(kept) > 0 {
		t.Errorf("the bound on age spared %q", kept)
	}

	for i := range 300 {
		save(fmt.Sprint("x", i), fmt.Sprint(i, ".scope"), 0)
	}
	keptAfter(history.PruneOptions{})
	if links, _ := os.ReadDir(filepath.Join(h.Dir, ".latest")); len(links) != 400 {
		t.Errorf("names that are used once leave %d links", len(links))
	}
}
