// Package text keeps other people's text from acting on a terminal or a log.
package text

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// Line returns s as one printable line. Control characters, direction
// overrides and invalid bytes become Go escapes such as \n and \x1b.
func Line(s string) string {
	var line strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if strconv.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			line.WriteString(s[:size])
		} else {
			quoted := strconv.Quote(s[:size])
			line.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return line.String()
}

// Command returns an argv as one printable line, with shell quotes where an
// argument needs them.
func Command(argv []string) string {
	words := make([]string, len(argv))
	for i, arg := range argv {
		if arg == "" || strings.ContainsAny(arg, " \t\n'\"\\$`&|;<>()*?[]{}#~!") {
			arg = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
		words[i] = Line(arg)
	}
	return strings.Join(words, " ")
}
