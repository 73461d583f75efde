package inventory

import "sync"

// runsAtOnce bounds the runs that are acted on together, and so the descriptors
// that are open.
const runsAtOnce = 64

// ForEach calls act on the runs that the names mean, many at a time so that their
// waits overlap. A run that is named twice is acted on once. One failure does not
// spare the others: the result has the error of each name, or nil.
func (inv Inventory) ForEach(names []string, act func(i int, r Run) error) []error {
	runs, failures := inv.FindAll(names)
	return actOnEach(runs, failures, act)
}

// ForEachOf is ForEach for runs that have been found already.
func ForEachOf(runs []Run, act func(i int, r Run) error) []error {
	return actOnEach(runs, make([]error, len(runs)), act)
}

// actOnEach fills in the failure of each run that has none yet.
func actOnEach(runs []Run, failures []error, act func(i int, r Run) error) []error {
	var acting sync.WaitGroup
	slots := make(chan struct{}, runsAtOnce)
	type identity struct{ id, cgroup string }
	seen := map[identity]bool{}
	for i, r := range runs {
		if key := (identity{r.ID, r.Cgroup}); failures[i] == nil && !seen[key] {
			seen[key] = true
			slots <- struct{}{}
			acting.Go(func() {
				failures[i] = act(i, r)
				<-slots
			})
		}
	}
	acting.Wait()
	return failures
}
