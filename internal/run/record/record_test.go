package record_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/run/record"
	"github.com/cgrun/cgrun/pkg/report"
)

func cleanup(first, second, reaper, cgroup report.State) *report.Cleanup {
	return &report.Cleanup{
		Groups: []report.Group{{Layer: report.Layer{State: first}}, {Layer: report.Layer{State: second}}},
		Reaper: report.Layer{State: reaper}, Cgroup: report.Cgroup{Layer: report.Layer{State: cgroup}},
	}
}

func TestVerdictOfEveryObservation(t *testing.T) {
	states := map[byte]report.State{'e': report.Empty, 'w': report.Waived, 'p': report.Populated, 'u': report.Unknown, '-': ""}
	const letters = "ewpu-"
	// The letters are two groups and the cgroup.
	const vacant, observed = "eee eew ewe eww wee wew wwe www", "eee eew ewe eww wee wew wwe"
	for n := range 5 * 5 * 5 * 5 {
		seen, reaper := string([]byte{letters[n%5], letters[n/5%5], letters[n/25%5]}), letters[n/125]
		c := cleanup(states[seen[0]], states[seen[1]], states[reaper], states[seen[2]])
		want := map[bool]report.Verdict{true: report.Unclean, false: report.Unclean}
		if strings.Contains(vacant, seen) && reaper == 'e' {
			want[true] = report.Clean
		}
		if strings.Contains(observed, seen) {
			want[false] = report.Forced
		}
		for supervised := range want {
			if got := record.Verdict(c, supervised); got != want[supervised] {
				t.Errorf("%s, reaper %c, supervised %v: %s, want %s", seen, reaper, supervised, got, want[supervised])
			}
		}
	}
	for name, spoil := range map[string]func(*report.Cleanup){
		"no group":          func(c *report.Cleanup) { c.Groups = nil },
		"abandoned capture": func(c *report.Cleanup) { c.CaptureAbandoned = true },
		"a survivor":        func(c *report.Cleanup) { c.SurvivorsTotal = 1 },
	} {
		c := cleanup(report.Empty, report.Empty, report.Empty, report.Empty)
		if spoil(c); record.Verdict(c, true) != report.Unclean {
			t.Errorf("%s is not unclean", name)
		}
	}
}

func open(t *testing.T, path string) (*record.Destination, *report.Report) {
	t.Helper()
	file, err := record.OpenFile(path, os.OpenFile)
	must.Do(t, err)
	d := &record.Destination{File: file, Scratch: t.TempDir()}
	t.Cleanup(d.Close)
	return d, &report.Report{ID: "mine", Cleanup: cleanup(report.Empty, report.Empty, report.Empty, report.Empty), Scratch: &report.Scratch{Path: d.Scratch}}
}

func store(t *testing.T, d *record.Destination, r *report.Report, within time.Duration) {
	t.Helper()
	must.Do(t, d.Store(record.Observations{Report: r, Supervised: true, Delivered: true}, time.Now().Add(within)))
}

func TestReportSurvivesTheCommand(t *testing.T) {
	other := filepath.Join(t.TempDir(), "other")
	must.Do(t, os.WriteFile(other, []byte("precious"), 0o600))
	for name, meddle := range map[string]func(path string) error{
		"filled":   func(path string) error { return os.WriteFile(path, make([]byte, 1<<16), 0) },
		"removed":  os.Remove,
		"replaced": func(path string) error { return errors.Join(os.Remove(path), os.WriteFile(path, []byte("{}"), 0o600)) },
		"remade with its directory": func(path string) error {
			return errors.Join(os.RemoveAll(filepath.Dir(path)), os.Mkdir(filepath.Dir(path), 0o700), os.WriteFile(path, []byte("{}"), 0o600))
		},
		"linked": func(path string) error { return errors.Join(os.Remove(path), os.Symlink(other, path)) },
	} {
		path := filepath.Join(t.TempDir(), "report.json")
		d, r := open(t, path)
		must.Do(t, meddle(path))
		store(t, d, r, time.Minute)
		data, err := os.ReadFile(path)
		var got report.Report
		if err := errors.Join(err, json.Unmarshal(data, &got)); err != nil || got.ID != "mine" || got.Scratch.Kept {
			t.Errorf("%s: %.100q, %v", name, data, err)
		}
		if _, err := os.Stat(d.Scratch); err == nil {
			t.Errorf("%s: scratch is left", name)
		}
	}
	for _, target := range []string{other, os.DevNull} {
		link := filepath.Join(t.TempDir(), "link")
		must.Do(t, os.Symlink(target, link))
		if _, err := record.OpenFile(link, os.OpenFile); err == nil || !strings.Contains(err.Error(), "symbolic link") {
			t.Errorf("opening a link to %s gave %v", target, err)
		}
	}
	dir := t.TempDir()
	d, r := open(t, dir+"/other")
	must.Do(t, errors.Join(os.RemoveAll(dir), os.Symlink(filepath.Dir(other), dir)))
	if store(t, d, r, time.Minute); len(r.Warnings) != 1 {
		t.Errorf("with a link in place of the directory: %q", r.Warnings)
	}
	if data, _ := os.ReadFile(other); string(data) != "precious" {
		t.Errorf("the link's target now holds %q", data)
	}
}

func TestScratchStaysUnlessTheReportIsStored(t *testing.T) {
	unread, w, err := os.Pipe()
	must.Do(t, err)
	defer unread.Close()
	defer w.Close()
	size, err := unix.FcntlInt(w.Fd(), unix.F_GETPIPE_SZ, 0)
	must.Do(t, err)
	_, err = w.Write(make([]byte, size))
	must.Do(t, err)

	for _, path := range []string{"/dev/full", fmt.Sprint("/dev/fd/", w.Fd())} {
		d, r := open(t, path)
		store(t, d, r, time.Minute)
		if _, err := os.Stat(d.Scratch); err != nil || !r.Scratch.Kept || len(r.Warnings) != 1 || !strings.Contains(r.Warnings[0], path) {
			t.Errorf("%s: %v, %+v, %q", path, err, r.Scratch, r.Warnings)
		}
	}
}

func TestScratchThatTakesTooLongIsKeptAndReported(t *testing.T) {
	path := filepath.Join(t.TempDir(), "report.json")
	d, r := open(t, path)
	store(t, d, r, -time.Second)
	data, err := os.ReadFile(path)
	var got report.Report
	must.Do(t, errors.Join(err, json.Unmarshal(data, &got)))
	if _, err := os.Stat(d.Scratch); err != nil || !got.Scratch.Kept || len(got.Warnings) != 1 {
		t.Errorf("%v: %s", err, data)
	}
}

func TestOnlyTheCallersOwnFileIsWrittenInPlace(t *testing.T) {
	for _, existed := range []bool{false, true} {
		path := filepath.Join(t.TempDir(), "report.json")
		if existed {
			must.Do(t, os.WriteFile(path, []byte("stale"), 0o600))
		}
		d, r := open(t, path)
		before, err := os.Stat(path)
		must.Do(t, err)
		store(t, d, r, time.Minute)
		after, err := os.Stat(path)
		must.Do(t, err)
		if before.Size() != 0 || after.Size() == 0 || os.SameFile(before, after) != existed {
			t.Errorf("existed %v: %d bytes, then %d, in the same file: %v", existed, before.Size(), after.Size(), os.SameFile(before, after))
		}
	}
}
