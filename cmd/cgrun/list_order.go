package main

import (
	"cmp"
	"slices"

	"github.com/cgrun/cgrun/internal/inventory"
)

// listOrders are the values of "list --sort".
func listOrders() []string { return []string{"age", "duration", "memory", "cpu", "procs"} }

// arrange applies --sort and -n to runs that come oldest first.
func (l *listing) arrange(runs []inventory.Run) []inventory.Run {
	keep := len(runs)
	if l.limit >= 0 {
		keep = min(keep, l.limit)
	}
	if l.order == "" {
		return runs[len(runs)-keep:]
	}
	// The runs are in the order of age already, and that of a live one changes during a sort.
	if l.order != "age" {
		slices.SortStableFunc(runs, func(a, b inventory.Run) int { return cmp.Compare(l.measure(b), l.measure(a)) })
	}
	return runs[:keep]
}

func (l *listing) measure(r inventory.Run) float64 {
	switch l.order {
	case "duration":
		return r.Duration().Seconds()
	case "memory":
		return orLeast(r.MemoryBytes)
	case "cpu":
		return orLeast(r.CPUSeconds)
	}
	return float64(r.Processes)
}

// orLeast ranks an absent figure below all others.
func orLeast[T int64 | float64](value *T) float64 {
	if value == nil {
		return -1
	}
	return float64(*value)
}
