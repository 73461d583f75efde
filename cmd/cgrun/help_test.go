package main

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/cgrun/cgrun/internal/config"
)

func TestHelpFitsTheScreen(t *testing.T) {
	for line := range strings.Lines(runHelp(newRoot(nil)) + topicsHelp(config.Topics())) {
		if utf8.RuneCountInString(line) > 81 {
			t.Errorf("wider than 80 columns: %s", line)
		}
	}
}
