// Package bwrap runs commands in a bubblewrap sandbox.
package bwrap

// Init becomes the sandbox's init, and never returns, if this process was
// started as one. A program calls it first in main; runner.Init does.
func Init() {}
