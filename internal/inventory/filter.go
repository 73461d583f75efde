package inventory

import (
	"slices"
	"strings"
	"time"
)

// Filter chooses among runs. The zero value takes all that have a scope of cgrun's.
type Filter struct {
	Include
	// States and UIDs each take the runs that match any of their values. A UID
	// matches the user who started a run, or the one whom it runs as.
	States []State
	UIDs   []int
	// Labels are each KEY or KEY=VALUE. A run must have them all.
	Labels []string
	// Units takes the runs that have any of these names, with or without ".scope". A
	// name that ends in "*" stands for all that start with the rest.
	Units []string
	// Failed takes only the runs that are over or abandoned, without the status 0.
	Failed bool
	// MinAge and MaxAge bound the time since the start. A nil MaxAge is no bound.
	MinAge time.Duration
	MaxAge *time.Duration
}

// Included is Include, together with the kinds of run that States asks for.
func (f Filter) Included() Include {
	return Include{
		Finished: f.Finished || f.Failed || slices.Contains(f.States, Finished),
		Foreign:  f.Foreign || slices.Contains(f.States, Empty) || slices.Contains(f.States, Failed),
	}
}

// Select is List for the runs that match.
func (inv Inventory) Select(f Filter) ([]Run, error) {
	runs, err := inv.List(f.Included())
	return matching(runs, f.matches), err
}

func (f Filter) matches(r Run) bool {
	for _, label := range f.Labels {
		key, want, exact := strings.Cut(label, "=")
		if value, has := r.Labels[key]; !has || exact && value != want {
			return false
		}
	}
	return (!f.Failed || r.failed()) && (f.Units == nil || slices.ContainsFunc(f.Units, r.hasUnit)) &&
		(f.States == nil || slices.Contains(f.States, r.State)) &&
		(f.UIDs == nil || slices.Contains(f.UIDs, r.UID) || r.RunAs != nil && slices.Contains(f.UIDs, *r.RunAs)) &&
		r.Age() >= f.MinAge && (f.MaxAge == nil || r.Age() <= *f.MaxAge)
}

func (r Run) hasUnit(name string) bool {
	start, isPattern := strings.CutSuffix(name, "*")
	if !isPattern {
		return r.Unit != "" && r.Unit == unitNamed(name)
	}
	return strings.HasPrefix(r.Unit, strings.TrimSuffix(unitNamed(start), scopeSuffix)) && (start == "" || unitNamed(start) != "")
}
