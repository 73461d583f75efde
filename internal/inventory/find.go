package inventory

import (
	"context"
	"errors"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cgrun/cgrun/internal/control"
	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/internal/state/runid"
)

// launchWait is how long Find waits for a run that is starting.
const launchWait = 10 * time.Second

// Find returns the one run that name means, by the rules of the type grammar. If
// that run is starting, Find first waits until it is launched or refused.
func (inv Inventory) Find(name string) (Run, error) {
	runs, failures := inv.FindAll([]string{name})
	return runs[0], failures[0]
}

// FindAll is Find for each name, with one search of the cgroups for them all.
func (inv Inventory) FindAll(names []string) ([]Run, []error) {
	runs, failures := make([]Run, len(names)), make([]error, len(names))
	ctx, cancel := context.WithTimeout(context.Background(), launchWait)
	defer cancel()
	poll(ctx, func() bool {
		f, err := inv.newFinder()
		for i, name := range names {
			// A name keeps the run that it meant when it was first looked up.
			if runs[i].State == starting || runs[i].State == "" && failures[i] == nil {
				// A sandbox may be unable to search the cgroups, and needs none for its own steps.
				if failures[i] = err; err == nil || control.InSandboxOf(path.Dir(name)) {
					runs[i], failures[i] = f.find(name)
				}
			}
		}
		return !slices.ContainsFunc(runs, func(r Run) bool { return r.State == starting })
	})
	addDisplayFields(runs)
	return runs, failures
}

// A finder is one look at the host's runs.
type finder struct {
	Inventory
	grammar
	// present are the scopes, and the runs that have a marker and no scope.
	present []Run
	// all adds the records and the failed units, which take longer to read.
	all func() []Run
}

// newFinder reads the markers, the scopes and the records in that order. A run
// stores its record before it removes its marker, so none can slip between them.
func (inv Inventory) newFinder() (*finder, error) {
	marked := inv.marked()
	found, err := inv.findScopes(true)
	f := &finder{Inventory: inv, grammar: grammar{caller: os.Geteuid(), boot: live.BootID()}}
	f.present = slices.Concat(found.runs, absent(marked, found.runs, idOf))
	f.all = sync.OnceValue(func() []Run {
		return append(withRecords(f.present, inv.finished("")), inv.failedScopes()...)
	})
	return f, err
}

// find takes RUN/N for a step, unless a live run has that very name.
func (f *finder) find(name string) (Run, error) {
	if r, isStep, err := findStep(name, f.findRun); isStep && len(f.exact(name, f.present)) == 0 && !errors.Is(err, ErrNoMatch) {
		return r, err
	}
	return f.findRun(name)
}

func (f *finder) findRun(name string) (Run, error) {
	// Most names mean a run of the caller's that no other record could outrank.
	var recorded []Run
	if f.History != nil && runid.Check(name) == nil {
		recorded = f.finishedOf(f.caller, *f.History, name)
	}
	if found := f.exact(name, withRecords(f.present, recorded)); len(found) == 1 && found[0].UID == f.caller {
		if r := found[0]; r.hasID(name) || r.dir != "" || r.State == starting {
			return r, nil
		}
	}
	return f.resolve(name, append(absent(f.logged(name), f.all(), idOf), f.all()...))
}

// Named is a name that Find accepts, and the run that it means.
type Named struct {
	Name string
	Run
}

// Names returns the ids and the chosen unit names that start with prefix, for a
// shell to complete. It leaves out foreign scopes, and finished runs unless asked.
func (inv Inventory) Names(prefix string, finished bool) (names []Named) {
	f, err := inv.newFinder()
	if err != nil {
		return nil
	}
	runs := withRecords(f.present, inv.finished(""))
	seen := map[string]bool{}
	for _, r := range runs {
		if r.Foreign || r.State == Finished && !finished {
			continue
		}
		var candidates []string
		if runid.Check(r.ID) == nil {
			candidates = append(candidates, r.ID)
		}
		if _, byDefault := idOfUnit(r.Unit); !byDefault && r.Unit != "" && unitNamed(r.Unit) == r.Unit {
			candidates = append(candidates, strings.TrimSuffix(r.Unit, scopeSuffix))
		}
		for _, name := range candidates {
			if seen[name] || !strings.HasPrefix(name, prefix) {
				continue
			}
			seen[name] = true
			if meant := f.exact(name, runs); len(meant) == 1 && (finished || meant[0].State != Finished) {
				names = append(names, Named{name, meant[0]})
			}
		}
	}
	slices.SortFunc(names, func(a, b Named) int { return strings.Compare(a.Name, b.Name) })
	return names
}
