package inventory

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/manager"
	"github.com/cgrun/cgrun/pkg/report"
)

// ErrNoMatch is wrapped by the error for a name that means no run.
var ErrNoMatch = errors.New("no run matches")

// A grammar decides which run a name means. It reads nothing but its arguments.
// In order, a name is:
//
//  1. a run's id;
//  2. a unit name, with or without ".scope", which means the live run that has
//     it, or else the latest that had it or was refused it;
//  3. a cgroup's path, likewise;
//  4. the start of exactly one id, unless it is a number.
//
// Any of these may be followed by /N, for the run's step with that number.
//
// Any user can give a run any id and any unit name. So for root, who sees every
// user's runs, the first three steps are taken for each user apart.
type grammar struct {
	caller int
	// boot is the id of the current boot.
	boot string
}

// resolve returns the one run that name means.
func (g grammar) resolve(name string, runs []Run) (Run, error) {
	if name == "" {
		return Run{}, errors.New("the run's name is empty")
	}
	found := g.exact(name, runs)
	isNumber := strings.Trim(name, "0123456789") == ""
	begun := matching(runs, func(r Run) bool { return !isNumber && !r.Foreign && strings.HasPrefix(r.ID, name) })
	isOwn := func(r Run) bool { return r.UID == g.caller }
	if len(found) == 0 {
		found = begun
	} else if !slices.ContainsFunc(found, isOwn) {
		// Another user's name must not take the place of the start of one of the caller's ids.
		found = append(found, matching(begun, isOwn)...)
	}
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return Run{}, ambiguous(name, found)
	case isNumber:
		return Run{}, fmt.Errorf("%w %q, and %w", ErrNoMatch, name, NumberError(name))
	}
	return Run{}, fmt.Errorf("%w %q", ErrNoMatch, name)
}

// exact returns the runs that name may mean as an id, a unit or a cgroup.
func (g grammar) exact(name string, runs []Run) (found []Run) {
	unit := unitNamed(name)
	// A refused run has no cgroup, and belongs with those that had its unit name.
	lastPart := name[strings.LastIndexByte(name, '/')+1:]
	byUser := map[int][]Run{}
	for i := range runs {
		if r := &runs[i]; r.ID == name || r.Cgroup == name || r.Unit != "" && (r.Unit == unit || r.Unit == lastPart) {
			byUser[r.UID] = append(byUser[r.UID], *r)
		}
	}
	for _, own := range byUser {
		if byID := matching(own, func(r Run) bool { return r.hasID(name) }); len(byID) > 0 {
			found = append(found, byID...)
		} else if byUnit := matching(own, func(r Run) bool { return unit != "" && r.Unit == unit }); len(byUnit) > 0 {
			found = append(found, g.current(byUnit)...)
		} else if slices.ContainsFunc(own, func(r Run) bool { return r.Cgroup == name }) {
			found = append(found, g.current(matching(own, func(r Run) bool { return r.Cgroup == name || r.Cgroup == "" }))...)
		}
	}
	found = matching(found, func(r Run) bool {
		return !slices.ContainsFunc(found, func(rival Run) bool { return g.yields(r, rival, name) })
	})
	// Another user's answer may have been an id that hid a live unit of that user's.
	if len(found) == 1 && found[0].UID == g.caller {
		found = append(found, matching(runs, func(r Run) bool { return r.UID != g.caller && r.dir != "" && r.Unit == unit })...)
	}
	return found
}

// unitNamed returns the unit that a run started with this name would have, or ""
// if name is a cgroup's path or no unit can have it.
func unitNamed(name string) string {
	if strings.HasPrefix(name, "/") && strings.HasSuffix(name, scopeSuffix) {
		return ""
	}
	unit, _ := manager.UnitName(name, scopeSuffix)
	return unit
}

// hasID is false for a foreign scope and a failed unit, whose ID is only their unit.
func (r Run) hasID(id string) bool { return r.ID == id && !r.Foreign && r.State != Failed }

// yields reports whether r, one user's answer to name, gives way to another's.
// The caller's own runs never do, and nor does a live one.
func (g grammar) yields(r, rival Run, name string) bool {
	if r.UID == g.caller || r.State != Finished && r.State != Failed {
		return false
	}
	own, outlasts := rival.UID == g.caller, rival.State != Finished && rival.State != r.State
	return own && (outlasts || rival.hasID(name)) || outlasts && !r.hasID(name)
}

// current picks among one user's runs of one unit name. It returns several only
// if several scopes have the name now.
func (g grammar) current(runs []Run) []Run {
	if scopes := matching(runs, func(r Run) bool { return r.dir != "" }); len(scopes) > 0 {
		return scopes
	}
	// The last run to be launched is the last that had the name. An earlier one
	// may still be unfinished, if its controller is suspended.
	holder := g.last(runs, Run.launched, Run.start)
	newcomer := g.last(runs, func(r Run) bool { return r.State == starting }, Run.start)
	failed := g.last(runs, func(r Run) bool { return r.State == Failed }, Run.start)
	refused := g.last(runs, func(r Run) bool { return r.State == Finished && !r.launched() }, Run.end)
	switch {
	case holder != nil && holder.State == Running:
		return []Run{*holder}
	case newcomer != nil:
		return []Run{*newcomer}
	case holder != nil && holder.State != Finished:
		return []Run{*holder}
	case failed != nil:
		return []Run{*failed}
	// A run that was refused while the holder lived does not take the name from it.
	case refused != nil && (holder == nil || g.compare(refused.end(), holder.end()) >= 0):
		return []Run{*refused}
	}
	return []Run{*holder}
}

// last returns the latest of the runs that are wanted, or nil.
func (g grammar) last(runs []Run, wanted func(Run) bool, when func(Run) moment) *Run {
	if runs = matching(runs, wanted); len(runs) == 0 {
		return nil
	}
	return new(slices.MaxFunc(runs, func(a, b Run) int { return cmp.Or(g.compare(when(a), when(b)), cmp.Compare(a.ID, b.ID)) }))
}

// launched reports whether a run without a scope got as far as its command.
func (r Run) launched() bool {
	if r.Outcome != "" {
		return r.Outcome != report.Refused
	}
	return r.note.Leader != 0
}

// A moment is when a run started or ended, by both clocks.
type moment struct {
	unixNano int64
	// boot is empty in the records of older releases.
	boot      string
	sinceBoot float64
}

func (r Run) start() moment {
	if boot := r.note.Boot; boot != nil {
		return moment{r.StartedAt.UnixNano(), boot.ID, boot.StartedSeconds}
	}
	return moment{unixNano: r.StartedAt.UnixNano()}
}

// end is the start for a run that left no record.
func (r Run) end() moment {
	if r.EndedAt.IsZero() {
		return r.start()
	}
	if boot := r.note.Boot; boot != nil {
		return moment{r.EndedAt.UnixNano(), boot.ID, boot.EndedSeconds}
	}
	return moment{unixNano: r.EndedAt.UnixNano()}
}

// compare goes by the time of day only where it must, since that can be set back.
func (g grammar) compare(a, b moment) int {
	switch {
	case a.boot == "" || b.boot == "":
	case a.boot == b.boot:
		return cmp.Compare(a.sinceBoot, b.sinceBoot)
	case a.boot == g.boot:
		return 1
	case b.boot == g.boot:
		return -1
	}
	return cmp.Compare(a.unixNano, b.unixNano)
}

func matching(runs []Run, match func(Run) bool) (matches []Run) {
	for _, r := range runs {
		if match(r) {
			matches = append(matches, r)
		}
	}
	return matches
}

func ambiguous(name string, runs []Run) error {
	const most = 5
	users := userNames{}
	var choices []string
	for _, r := range runs {
		// The id does not tell apart runs that share it.
		which := r.ID
		if (r.ID == name || r.Foreign) && r.Cgroup != "" {
			which = r.Cgroup
		}
		choices = append(choices, fmt.Sprintf("%s (%s, %s)", which, users.name(r.UID), r.State))
	}
	if slices.Sort(choices); len(choices) > most {
		choices = append(choices[:most], "…")
	}
	return fmt.Errorf("%q matches %d runs: %s", name, len(runs), strings.Join(choices, ", "))
}

// NumberError is a name that matched nothing, and may have been meant as a process's number.
type NumberError string

func (NumberError) Error() string { return "a process number never names a run" }
