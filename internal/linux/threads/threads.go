// Package threads has the Go runtime make ahead of time what it would otherwise
// make on demand.
package threads

import (
	"runtime"
	"sync"
)

// Reserve leaves the runtime with n threads to run goroutines on, so that it
// outlives a command that uses up a limit on processes which they share. Go dies
// if it cannot make a thread, but keeps those that it has.
//
// With one processor it needs one to run, one to poll, and one for each other
// goroutine that is in a system call meanwhile.
func Reserve(n int) {
	var locked, done sync.WaitGroup
	locked.Add(n)
	for range n {
		done.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	done.Wait()
}
