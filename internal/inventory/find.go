package inventory

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/state/runlog"
)

// Find returns the one run that name means: an id or the start of one, a unit
// with or without ".scope", or a cgroup's path. A foreign scope needs its
// whole name. A unit's name means the scope that has it now, or else the last
// run that did. Among records with one id, the caller's own is meant.
func (inv Inventory) Find(name string) (Run, error) {
	runs, failures := inv.FindAll([]string{name})
	return runs[0], failures[0]
}

// FindAll is Find for each name, with one search of the cgroups for them all.
func (inv Inventory) FindAll(names []string) ([]Run, []error) {
	runs, failures := make([]Run, len(names)), make([]error, len(names))
	found, err := inv.findScopes(true)
	for i, name := range names {
		if failures[i] = err; err == nil {
			runs[i], failures[i] = inv.find(name, found)
		}
	}
	return runs, failures
}

func (inv Inventory) find(name string, found findings) (Run, error) {
	if name == "" {
		return Run{}, errors.New("the run's name is empty")
	}
	byUnit := func(r Run) bool { return r.Unit == name || r.Unit == name+scopeSuffix || r.Cgroup == name }
	byID := func(r Run) bool { return r.ID == name }
	byPrefix := func(r Run) bool { return !r.Foreign && strings.HasPrefix(r.ID, name) }

	// Any user can copy an id. A copy never answers for the caller's own run.
	own := func(r Run) bool { return r.UID == os.Geteuid() }

	// The cheaper and more exact sources come first.
	var recorded []Run
	for _, candidates := range []func() []Run{
		func() []Run {
			live := matching(found.runs, func(r Run) bool { return byID(r) || byUnit(r) })
			if len(live) > 0 && !slices.ContainsFunc(live, own) && inv.History != nil {
				return append(live, matching(inv.finishedOf(os.Geteuid(), *inv.History, name), byID)...)
			}
			return live
		},
		func() []Run { recorded = inv.finished(name); return matching(matching(recorded, byID), own) },
		func() []Run { return matching(recorded, byID) },
		func() []Run { return inv.logged(name) },
		func() []Run { return matching(inv.failedScopes(), byUnit) },
		func() []Run {
			return append(matching(found.runs, byPrefix), absent(recorded, found.runs, func(r Run) string { return r.ID })...)
		},
		func() []Run { return latest(matching(inv.finished(""), byUnit)) },
	} {
		if runs := candidates(); len(runs) == 1 {
			addDisplayFields(runs)
			return runs[0], nil
		} else if len(runs) > 1 {
			return Run{}, ambiguous(name, runs)
		}
	}
	return Run{}, fmt.Errorf(`no run matches %q; see "cgrun list --all --foreign"`, name)
}

// logged finds a detached run that has a log, but neither scope nor record: it
// is between the two, or it runs without the cgroup layer.
func (inv Inventory) logged(id string) (runs []Run) {
	for uid, h := range inv.histories() {
		r := Run{ID: id, State: Finished, Detached: true, history: h}
		r.UID = uid
		if log, err := r.openLog(); err == nil {
			if log.Active() {
				r.State = Running
			}
			_ = log.Close()
			runs = append(runs, r)
		}
	}
	return runs
}

func (r Run) openLog() (log *runlog.Reader, err error) {
	err = asUser(r.UID, func() error {
		log, err = runlog.Open(r.history, r.ID)
		return err
	})
	return log, err
}

func matching(runs []Run, match func(Run) bool) (matches []Run) {
	for _, r := range runs {
		if match(r) {
			matches = append(matches, r)
		}
	}
	return matches
}

// latest keeps each user's last run.
func latest(runs []Run) []Run {
	slices.SortFunc(runs, func(a, b Run) int { return b.StartedAt.Compare(a.StartedAt) })
	seen := map[int]bool{}
	return slices.DeleteFunc(runs, func(r Run) bool {
		earlier := seen[r.UID]
		seen[r.UID] = true
		return earlier
	})
}

func ambiguous(name string, runs []Run) error {
	const most = 5
	users := userNames{}
	var choices []string
	for _, r := range runs[:min(len(runs), most)] {
		// The id does not tell apart runs that share it.
		which := r.ID
		if r.ID == name && r.Cgroup != "" || r.Foreign && r.Cgroup != "" {
			which = r.Cgroup
		}
		choices = append(choices, fmt.Sprintf("%s (%s, %s)", which, users.name(r.UID), r.State))
	}
	slices.Sort(choices)
	if len(runs) > most {
		choices = append(choices, "…")
	}
	return fmt.Errorf("%q matches %d runs: %s", name, len(runs), strings.Join(choices, ", "))
}
