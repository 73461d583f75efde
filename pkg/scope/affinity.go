package scope

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// keepAffinity saves the process's CPU affinity and returns a function that
// restores it. Before Linux 6.2, moving to another cpuset resets the affinity,
// and a delegated unit has a cpuset of its own. The kernel drops from the
// restored mask any processor that the new cpuset lacks.
func keepAffinity() (restore func()) {
	var before, after unix.CPUSet
	if unix.SchedGetaffinity(0, &before) != nil {
		return func() {}
	}
	return func() {
		if unix.SchedGetaffinity(0, &after) != nil || after == before {
			return
		}
		// A thread that starts during this loop may inherit the wrong mask, so
		// repeat until no new thread appears.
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
