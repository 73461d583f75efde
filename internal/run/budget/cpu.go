package budget

import (
	"context"
	"runtime"
	"time"

	"github.com/cgrun/cgrun/pkg/scope"
)

// WatchCPU calls end once the payload has used up its processor time, unless ctx
// ends first. The kernel has no event for that, so it sleeps for as long as all
// processors together cannot use up what is left.
func WatchCPU(ctx context.Context, payload *scope.Cgroup, limit time.Duration, end func()) {
	const shortest = 10 * time.Millisecond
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
		case <-time.After(max((limit-used)/time.Duration(runtime.NumCPU()), shortest)):
		}
	}
}
