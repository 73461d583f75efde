package main

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/cgrun/cgrun/internal/config"
)

func TestHelpFitsTheScreen(t *testing.T) {
	root := newRoot(nil)
	help := runHelp(root) + topicsHelp(config.Topics())
	for _, verb := range root.Commands() {
		help += topicsHelp(flagTopics(verb))
	}
	for line := range strings.Lines(help) {
		if utf8.RuneCountInString(line) > 81 {
			t.Errorf("wider than 80 columns: %s", line)
		}
	}
}
