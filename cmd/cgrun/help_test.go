package main

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/cgrun/cgrun/internal/config"
)

func TestHelpFitsTheScreen(t *testing.T) {
	root := newRoot(nil)
	var topics []config.Topic
	for _, verb := range root.Commands() {
		topics = append(topics, flagTopics(verb)...)
	}
	for line := range strings.Lines(runHelp(root) + topicsHelp(topics)) {
		if utf8.RuneCountInString(line) > 81 {
			t.Errorf("wider than 80 columns: %s", line)
		}
	}
}
