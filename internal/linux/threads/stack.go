package threads

// GrowStack gives the calling goroutine, in one step, the stack that a launch
// will need. Left to grow, it is copied several times, and each copy looks up
// every frame in tables of the executable that are not paged in yet.
//
//go:noinline
func GrowStack() {
	var room [24 << 10]byte
	keep(room[:])
}

//go:noinline
func keep([]byte) {}
