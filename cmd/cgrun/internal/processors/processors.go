// Package processors keeps cgrun to one processor from its start. A controller
// mostly waits, and each further processor costs it threads and a heap cache.
//
// Giving up a cache that has been used costs more still. This package therefore
// imports nothing but the runtime, so that it is initialised ahead of the others.
package processors

import "runtime"

var all = runtime.GOMAXPROCS(1)

// UseAll is for work that has a use for them.
func UseAll() { runtime.GOMAXPROCS(all) }

// UseOne undoes UseAll. A controller's reserve of threads counts on it.
func UseOne() { runtime.GOMAXPROCS(1) }
