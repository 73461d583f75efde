package sigaction

import "syscall"

// Ignored reports whether this process ignores sig, or did until [Catch] or
// [Discard] took it over. A command that it starts should then ignore it too.
//
// Of the signals that a process is started with ignored, the Go runtime leaves
// HUP, INT, CONT, TSTP, TTIN, TTOU, 32 and 34 alone. It installs its own handler
// for every other one before any package is initialised, and does not let a
// program read what was there before.
func Ignored(sig syscall.Signal) bool {
	if Set(takenOver.Load()).Has(sig) {
		return previous[sig] == Ignore
	}
	return Swap(sig, nil).Handler == Ignore
}
