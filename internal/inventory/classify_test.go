package inventory

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/scope"
)

// createScope makes a scope as a launch does. Closing it drops the lock.
func createScope(t *testing.T, parent, unit string) *scope.Scope {
	t.Helper()
	placement, err := scope.Place(scope.Options{Parent: parent, Unit: unit})
	must.Do(t, err)
	s, err := placement.Create()
	must.Do(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func wantStates(t *testing.T, inv Inventory, want ...string) {
	t.Helper()
	runs, err := inv.List(Include{Foreign: true})
	must.Do(t, err)
	var got []string
	for _, r := range runs {
		got = append(got, r.Unit+" "+string(r.State))
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAScopeWithoutADescriptionIsNeverForeign(t *testing.T) {
	inv := Inventory{Root: testhost.NewCgroup(t)}
	s := createScope(t, inv.Root, "job")
	dir := s.Root.Dir().Name()
	// This is the scope as it is just after mkdir, or just before rmdir.
	must.Do(t, s.Supervisor.Remove())
	must.Do(t, s.Payload.Remove())
	wantStates(t, inv)

	// A launch that is suspended for long is shown, and is not collected.
	longAgo := time.Now().Add(-2 * startWait)
	must.Do(t, os.Chtimes(dir, longAgo, longAgo))
	wantStates(t, inv, "job.scope stopping")

	// What a dead launch left is collected, although it has a name of its own.
	must.Do(t, s.Close())
	removals, err := inv.Collect(t.Context(), CollectOptions{DryRun: true})
	if must.Do(t, err); len(removals) != 1 || removals[0].Kind != EmptyCgroup {
		t.Errorf("got %+v", removals)
	}
}

func TestAnEndedRunIsAbandonedOnlyIfItsScopeStays(t *testing.T) {
	inv := Inventory{Root: testhost.NewCgroup(t)}
	dir := leftover(t, inv.Root, "job.scope", `{"id":"ended"}`)
	must.Do(t, unix.Setxattr(dir, "user.cgrun."+live.StoppingKey, []byte("1"), 0))
	wantStates(t, inv, "job.scope abandoned")

	// The standby removes the scope a moment after the supervisor has exited.
	c, err := scope.Open(dir)
	must.Do(t, err)
	time.AfterFunc(settleWait/20, func() { _, _ = c.Remove(), c.Close() })
	wantStates(t, inv)
}

func TestARunInsideAStoppingRunIsNotAbandoned(t *testing.T) {
	inv := Inventory{Root: testhost.NewCgroup(t)}
	outer := createScope(t, inv.Root, "outer")
	must.Do(t, outer.Root.SetNote(live.RunKey, live.Note{ID: "outer"}.Encode()))
	leftover(t, filepath.Join(outer.Root.Dir().Name(), payloadName), "inner.scope", `{"id":"inner"}`)
	wantStates(t, inv, "inner.scope stopping", "outer.scope stopping")
}

func TestOnlySystemdEscapesAUnitsName(t *testing.T) {
	inv := Inventory{Root: testhost.NewCgroup(t)}
	leftover(t, inv.Root, "_job.scope", `{"id":"a","backend":"cgroup"}`)
	wantStates(t, inv, "_job.scope abandoned")
}
