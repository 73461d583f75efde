package history_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/state/history"
	"github.com/cgrun/cgrun/pkg/report"
)

func saveRun(t *testing.T, h report.History, id string, outcome report.Outcome) {
	t.Helper()
	if err := history.Save(h, &report.Report{Schema: report.Schema, ID: id, Outcome: outcome}); err != nil {
		t.Error(err)
	}
}

func TestHistoryIsPrivateAndHoldsNoOutput(t *testing.T) {
	h := report.History{Dir: filepath.Join(t.TempDir(), "state/history")}
	streams := report.Streams{Stdout: &report.Output{Text: "secret", Bytes: 6}, Stderr: &report.Output{Text: "secret", Bytes: 6}}
	r := &report.Report{Schema: report.Schema, ID: "a", Streams: streams, Sidecars: []report.Sidecar{{Streams: streams}}}
	if err := history.Save(h, r); err != nil {
		t.Fatal(err)
	}
	file := filepath.Join(h.Dir, "a.json")
	for name, want := range map[string]fs.FileMode{h.Dir: 0o700, file: 0o600} {
		if info, err := os.Stat(name); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v, %v", name, info, err)
		}
	}
	if data, _ := os.ReadFile(file); strings.Contains(string(data), "secret") {
		t.Errorf("the record holds output: %s", data)
	}
	if got, err := h.Load("a"); err != nil || got.Stdout.Bytes != 6 || got.Stdout.OmittedBytes != 6 {
		t.Errorf("loaded %+v, %v", got, err)
	}
	if r.Stdout.Text != "secret" || r.Sidecars[0].Stderr.Text != "secret" {
		t.Error("Save changed the caller's report")
	}
}

func TestReadersSeeWholeRecordsAndTheLaterWins(t *testing.T) {
	h := report.History{Dir: t.TempDir()}
	saveRun(t, h, "a", report.Exited)
	var writers sync.WaitGroup
	for range 4 {
		writers.Go(func() {
			for range 50 {
				saveRun(t, h, "a", report.Exited)
				if _, err := h.Load("a"); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	saveRun(t, h, "a", report.Timeout)
	if r, err := h.Load("a"); err != nil || r.Outcome != report.Timeout {
		t.Errorf("loaded %+v, %v", r, err)
	}
}

func TestSaveKeepsTheCountBounded(t *testing.T) {
	h := report.History{Dir: t.TempDir()}
	for i := range 1200 {
		saveRun(t, h, fmt.Sprint("r", i), report.Exited)
		if i < 990 {
			continue
		}
		if ids, _ := h.IDs(); len(ids) > 1000+1000/16 || len(ids) < min(i+1, 1000) {
			t.Fatalf("%d records after %d runs", len(ids), i+1)
		}
	}
}

func TestPruneGoesByAgeAndTakesTheLog(t *testing.T) {
	h := report.History{Dir: t.TempDir()}
	saveRun(t, h, "old", report.Exited)
	saveRun(t, h, "new", report.Exited)
	then := time.Now().AddDate(0, 0, -31)
	log := filepath.Join(h.Dir, "old.log")
	if err := errors.Join(os.Chtimes(filepath.Join(h.Dir, "old.json"), then, then), os.MkdirAll(log+"/0", 0o700)); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		options      history.PruneOptions
		pruned, left []string
	}{
		{history.PruneOptions{DryRun: true}, []string{"old"}, []string{"new", "old"}},
		{history.PruneOptions{}, []string{"old"}, []string{"new"}},
		{history.PruneOptions{Before: time.Now().Add(time.Hour)}, []string{"new"}, nil},
	} {
		pruned, err := history.Prune(h, step.options)
		if left, _ := h.IDs(); err != nil || !slices.Equal(pruned, step.pruned) || !slices.Equal(left, step.left) {
			t.Errorf("%+v: pruned %v, left %v, %v", step.options, pruned, left, err)
		}
	}
	if _, err := os.Stat(log); err == nil {
		t.Error("the log outlived its record")
	}
}

func TestLoadRefusesWhatSaveDidNotWrite(t *testing.T) {
	h := report.History{Dir: t.TempDir()}
	at := func(id string) string { return filepath.Join(h.Dir, id+".json") }
	saveRun(t, h, "good", report.Exited)
	if err := errors.Join(
		os.WriteFile(at("cut"), []byte(`{"schema":1,"id":"cu`), 0o600),
		os.WriteFile(at("future"), []byte(`{"schema":2,"id":"future"}`), 0o600),
		os.Link(at("good"), at("copy")),
		os.Symlink(at("good"), at("link")),
		syscall.Mkfifo(at("fifo"), 0o600),
		os.WriteFile(at("huge"), nil, 0o600), os.Truncate(at("huge"), 1<<32),
	); err != nil {
		t.Fatal(err)
	}
	for id, want := range map[string]string{
		"cut": "damaged", "future": "version 2", "copy": "another run", "link": "symbolic link",
		"fifo": "regular", "huge": "16 MiB", "../good": "not a run id", "--help": "not a run id", "none": "no such file",
	} {
		if _, err := h.Load(id); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", id, err, want)
		}
	}
	if err := history.Save(h, &report.Report{ID: "../out"}); err == nil {
		t.Error("Save took a path for an id")
	}
}
