// Package threads lets a process outlive a command that uses up a limit on
// processes which they share, such as a container's. Go dies if it needs a
// thread and cannot make one, but it keeps those that it has.
package threads

import (
	"runtime"
	"sync"
)

// Reserve leaves the runtime with n threads to run goroutines on. With one
// processor it needs one to run, one to poll, and one for each other goroutine
// that is in a system call meanwhile.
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
