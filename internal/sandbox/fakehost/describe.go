package fakehost

import (
	"fmt"
	"slices"

	"github.com/cgrun/cgrun/internal/sandbox/view"
)

// Describe returns one line for each entry of a view, as "KIND PATH [SOURCE]",
// followed by "watch PATH" for each watched path.
func Describe(b *view.Builder) []string {
	var entries, watched []string
	for _, e := range b.View.Sorted() {
		line := string(e.Kind) + " " + e.Path
		if e.Source != "" && e.Source != e.Path {
			line += " " + e.Source
		}
		if e.RemountReadOnly {
			line += " (ro)"
		}
		if e.Devices {
			line += " (dev)"
		}
		if e.Size != 0 {
			line += fmt.Sprintf(" (%d bytes)", e.Size)
		}
		entries = append(entries, line)
	}
	for _, w := range b.Watched {
		watched = append(watched, "watch "+w.Path)
	}
	slices.Sort(watched)
	return append(entries, watched...)
}

// Difference returns the lines that only before has, each after a "-", and then
// the lines that only after has, each after a "+".
func Difference(before, after []string) []string {
	var lines []string
	for _, line := range before {
		if !slices.Contains(after, line) {
			lines = append(lines, "-"+line)
		}
	}
	for _, line := range after {
		if !slices.Contains(before, line) {
			lines = append(lines, "+"+line)
		}
	}
	return lines
}
