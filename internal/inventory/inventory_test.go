package inventory

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/state/history"
	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/internal/state/runlog"
	"github.com/cgrun/cgrun/internal/state/scratch"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// leftover makes the scope of a run whose processes have all gone.
func leftover(t *testing.T, parent, unit, note string) string {
	t.Helper()
	dir := filepath.Join(parent, unit)
	must.Do(t, errors.Join(os.MkdirAll(dir+"/supervisor", 0o755), os.MkdirAll(dir+"/payload/main", 0o755),
		syscall.Setxattr(dir, "user.cgrun.run", []byte(note), 0)))
	return dir
}

func TestARunIsTiedToItsOwnCgroup(t *testing.T) {
	inv := Inventory{Root: testhost.NewCgroup(t)}
	leftover(t, inv.Root, "job.scope", `{"id":"first"}`)
	first, err := inv.Find("job")
	must.Do(t, err)
	evidence, err := first.Stop(t.Context(), 0)
	if must.Do(t, err); !evidence.Clean() {
		t.Fatalf("got %+v", evidence)
	}

	dir := leftover(t, inv.Root, "job.scope", `{"id":"second"}`)
	_, stopErr := first.Stop(t.Context(), 0)
	for _, err := range []error{stopErr, first.Freeze(t.Context()), first.Thaw(), first.Send(t.Context(), syscall.SIGKILL)} {
		if !errors.Is(err, ErrEnded) {
			t.Errorf("acting on the first run: %v", err)
		}
	}
	if _, err := os.Stat(dir); err != nil {
		t.Errorf("the second run's scope: %v", err)
	}
}

func TestNames(t *testing.T) {
	inv := Inventory{Root: testhost.NewCgroup(t)}
	leftover(t, inv.Root, "one.scope", `{"id":"ab"}`)
	leftover(t, inv.Root, "two.scope", `{"id":"abcd"}`)
	leftover(t, inv.Root, "deeper/two.scope", `{"id":"abef"}`)
	must.Do(t, os.Mkdir(inv.Root+"/theirs.scope", 0o755))
	for name, want := range map[string]string{
		"ab": "ab", "abc": "abcd", "one": "ab", "one.scope": "ab", "theirs": "theirs.scope",
		"a": "matches 3 runs", "two": "matches 2 runs: abcd", "their": "no run matches", "": "empty",
	} {
		if r, err := inv.Find(name); err == nil && r.ID != want || err != nil && (!strings.Contains(err.Error(), want) || len(want) < 5) {
			t.Errorf("Find(%q) = %q, %v; want %s", name, r.ID, err, want)
		}
	}
}

func TestADescriptionIsNotBelieved(t *testing.T) {
	var mu sync.Mutex
	var warnings []error
	inv := Inventory{Root: testhost.NewCgroup(t), Warn: func(err error) {
		mu.Lock()
		defer mu.Unlock()
		warnings = append(warnings, err)
	}}
	leftover(t, inv.Root, "cgrun-aaaaaaaa.scope", `{"id":`)
	leftover(t, inv.Root, "cgrun-bbbbbbbb.scope", `{"id":"../../etc/x"}`)
	leftover(t, inv.Root, "cgrun-cccccccc.scope", `{"id":"cccccccc","uid":4242,"started_at":"2999-01-01T00:00:00Z"}`)
	must.Do(t, os.MkdirAll(inv.Root+strings.Repeat("/d", maxDepth+1), 0o755))
	runs, err := inv.List(Include{})
	if must.Do(t, err); len(runs) != 3 || len(warnings) != 3 {
		t.Fatalf("got %+v, and the warnings %v", runs, warnings)
	}
	for _, r := range runs {
		if r.Unit != "cgrun-"+r.ID+".scope" || r.UID != os.Geteuid() || r.State != Abandoned || r.StartedAt.After(time.Now()) {
			t.Errorf("got %+v", r)
		}
	}
}

func TestAScopeIsAbandonedOnlyOnceNobodyHoldsIt(t *testing.T) {
	inv := Inventory{Root: testhost.NewCgroup(t)}
	placement, err := scope.Place(scope.Options{Parent: inv.Root})
	must.Do(t, err)
	s, err := placement.Create()
	must.Do(t, err)
	must.Do(t, s.Root.SetNote(live.RunKey, live.Note{ID: "ending"}.Encode()))
	for _, want := range []State{Stopping, Abandoned} {
		if runs, err := inv.List(Include{}); err != nil || len(runs) != 1 || runs[0].State != want {
			t.Errorf("got %+v, %v; want %s", runs, err, want)
		}
		_ = s.Close()
	}
}

func TestSystemdIsGivenTimeToRemoveAnEmptyScope(t *testing.T) {
	testhost.Need(t, testhost.Systemd)
	inv := Inventory{Root: testhost.NewCgroup(t)}
	dir := filepath.Join(inv.Root, live.ControllerUnit("aaaaaaaa"))
	must.Do(t, errors.Join(os.Mkdir(dir, 0o755), syscall.Setxattr(dir, "user.cgrun."+live.ControllerKey, []byte("1"), 0)))
	began := time.Now()
	removals, err := inv.Collect(t.Context(), CollectOptions{})
	if must.Do(t, err); len(removals) != 1 || removals[0].Error != "" || time.Since(began) < settleWait {
		t.Errorf("got %+v after %s", removals, time.Since(began))
	}
}

func TestWaitDoesNotBlameARunForItsLostRecord(t *testing.T) {
	r := Run{ID: "a", State: Running, Detached: true, dir: filepath.Join(t.TempDir(), "gone"), history: report.History{Dir: t.TempDir()}}
	log, err := runlog.Create(r.history, r.ID, 0)
	must.Do(t, err)
	must.Do(t, log.Close())
	r.UID = os.Geteuid()
	if _, err := r.Wait(t.Context()); err == nil || !strings.Contains(err.Error(), "could not be written") || strings.Contains(err.Error(), "cgrun stop") {
		t.Errorf("got %v", err)
	}
}

func TestOneHistoryCannotTakeUnboundedMemory(t *testing.T) {
	var warnings []string
	inv := Inventory{History: &report.History{Dir: t.TempDir()}, Warn: func(err error) { warnings = append(warnings, err.Error()) }}
	for i := range 20 {
		name := filepath.Join(inv.History.Dir, fmt.Sprint(i, ".json"))
		must.Do(t, errors.Join(os.WriteFile(name, nil, 0o600), os.Truncate(name, 1<<30)))
	}
	inv.eachRecord(os.Geteuid(), *inv.History, "", func(*report.Report) { t.Error("read a damaged record") })
	if len(warnings) != 5 || !strings.Contains(warnings[4], "skipped the rest") {
		t.Errorf("got %q", warnings)
	}
}

func TestAsUserChangesOneThreadAndChangesItBack(t *testing.T) {
	testhost.Need(t, testhost.Root)
	const stranger = 54321
	private := report.History{Dir: t.TempDir()}
	must.Do(t, history.Save(private, &report.Report{Schema: report.Schema, ID: "a"}))
	var readers sync.WaitGroup
	for i := range 8 {
		readers.Go(func() {
			for range 50 {
				uid := stranger * (i % 2)
				err := asUser(uid, func() error { _, err := private.Load("a"); return err })
				if denied := errors.Is(err, os.ErrPermission); denied != (uid == stranger) {
					t.Errorf("reading root's record as %d: %v", uid, err)
				}
			}
		})
	}
	readers.Wait()
}

func FuzzParseSocket(f *testing.F) {
	const rest = " 0A 00000000:00000000 00:00000000 00000000  1000        0 4711 1"
	for address, want := range map[string]string{"0100007F:1F90": "127.0.0.1:8080", "00000000000000000000000001000000:0016": "[::1]:22"} {
		line := "0: " + address + " 00000000:0000" + rest
		if got, inode, ok := parseSocket(line, tcpListen); !ok || inode != "4711" || got != netip.MustParseAddrPort(want) {
			f.Errorf("%s: got %v, %s, %v", address, got, inode, ok)
		}
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		if address, inode, ok := parseSocket(line, tcpListen); ok && (!address.IsValid() || inode == "") {
			t.Errorf("got %v, %q", address, inode)
		}
	})
}

// What gc takes for cgrun's own name has exactly the form that cgrun gives.
func FuzzNames(f *testing.F) {
	for _, seed := range []string{"cgrun-k3v9x2m7.scope", "cgrun-k3v9x2m7-0a1b2c3d", "cgrun-k3v9-2m7.scope", "cgrun-20260101-backup", "cgrun-"} {
		f.Add(seed)
	}
	unit, directory := regexp.MustCompile(`^cgrun-[a-z0-9]{8}\.scope$`), regexp.MustCompile(`^cgrun-[a-z0-9]{8}-[a-z0-9]{8}$`)
	f.Fuzz(func(t *testing.T, name string) {
		_, isUnit := idOfUnit(name)
		_, isScratch := scratch.IDOf(name)
		if isUnit != unit.MatchString(name) || isScratch != directory.MatchString(name) {
			t.Errorf("%q: a unit %v, scratch %v", name, isUnit, isScratch)
		}
	})
}

// No description changes a run's owner, dates it in the future or gives it a
// name that is a path.
func FuzzDescribe(f *testing.F) {
	for _, seed := range []string{`{"id":"a","uid":0,"grace_seconds":-1e300,"history_dir":"x"}`, `{"id":"../a"}`, `{"id":"a","started_at":"2999-01-01T00:00:00Z"}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, note []byte) {
		r := Run{ID: "job.scope", Unit: "job.scope", Origin: report.Origin{UID: 7, StartedAt: time.Unix(1, 0)}}
		_ = r.describe(note)
		relative := r.history.Dir != "" && !filepath.IsAbs(r.history.Dir)
		if r.UID != 7 || r.StartedAt.After(time.Now()) || strings.Contains(r.ID, "/") || r.Grace() < 0 || relative {
			t.Errorf("got %+v", r)
		}
	})
}
