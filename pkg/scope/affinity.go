package scope

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// keepAffinity returns a function that gives the process its present CPU
// affinity again. Before Linux 6.2, a move to another cpuset resets it, and a
// delegated unit has a cpuset of its own. The kernel keeps the mask within that.
func keepAffinity() (restore func()) {
	var before, after unix.CPUSet
	if unix.SchedGetaffinity(0, &before) != nil {
		return func() {}
	}
	return func() {
		if unix.SchedGetaffinity(0, &after) != nil || after == before {
			return
		}
		// A thread that starts meanwhile may inherit the wrong mask.
		for seen, grew := map[string]bool{}, true; grew; {
			grew = false
			threads, _ := os.ReadDir("/proc/self/task")
			for _, thread := range threads {
				if id, err := strconv.Atoi(thread.Name()); err == nil && !seen[thread.Name()] {
					seen[thread.Name()], grew = true, true
					_ = unix.SchedSetaffinity(id, &before)
				}
			}
		}
	}
}
