package budget

import (
	"context"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/cgrun/cgrun/pkg/scope"
)

// WatchCPU calls end once the payload has used up its processor time, unless ctx
// ends first. The kernel has no event for that, so it sleeps for as long as all
// processors together cannot use up what is left.
func WatchCPU(ctx context.Context, payload *scope.Cgroup, limit time.Duration, end func()) {
	const shortest = 10 * time.Millisecond
	processors := time.Duration(machineProcessors())
	for {
		// A limit that cannot be read cannot be left to run on.
		used, err := payload.CPUTime()
		if err != nil || used >= limit {
			end()
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(max((limit-used)/processors, shortest)):
		}
	}
}

// machineProcessors is at least the number of processors that a command could use.
// This process's own affinity is no bound, since a command can widen its affinity.
func machineProcessors() int {
	// The file lists their numbers in ascending order, as in "0-3,8-11".
	text, _ := os.ReadFile("/sys/devices/system/cpu/present")
	list := strings.TrimSpace(string(text))
	highest, err := strconv.Atoi(list[strings.LastIndexAny(list, ",-")+1:])
	if err != nil {
		// Too high a guess costs only a few more readings of the counter.
		highest = 255
	}
	return max(highest+1, runtime.NumCPU())
}
