package main

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestHelpFitsTheScreen(t *testing.T) {
	for line := range strings.Lines(runHelp(newRoot(nil))) {
		if utf8.RuneCountInString(line) > 81 {
			t.Errorf("wider than 80 columns: %s", line)
		}
	}
}
