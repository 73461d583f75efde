// Package envfile reads files of environment variables, with one NAME=VALUE on each line.
//
// Programs disagree about such files. [Parse] reads the kind that is called .env, and
// refuses a line that other programs would read in several ways. [ParseSystemd] reads
// the EnvironmentFile of a unit as systemd does.
//
// Nothing is ever expanded or executed. A message never quotes the file, which may
// hold secrets.
package envfile

import (
	"errors"
	"fmt"
	"strings"
)

// blanks are the characters around a name or a value that are not part of it.
const blanks = " \t"

// maxEntry is the longest NAME=VALUE that the kernel passes to a program.
const maxEntry = 128<<10 - 1

var errNoAssignment = errors.New("the line is not NAME=VALUE, where NAME has only letters, digits and _")

// Parse returns each NAME=VALUE in the text of a .env file. An error starts with the
// file's name and the line.
func Parse(file, text string) (entries []string, err error) {
	assigned := map[string]bool{}
	for s := newScanner(file, text); s.nextStatement("#"); {
		name, hasValue := s.name()
		if !hasValue && assigned[name] {
			continue // A shell script may say "export NAME" after the assignment.
		}
		if !hasValue {
			return nil, s.locate(errNoAssignment)
		}
		value, err := s.value()
		if err == nil {
			err = checkValue(name, value)
		}
		if err != nil {
			return nil, s.locate(fmt.Errorf("the value of %.80s %w", name, err))
		}
		entries, assigned[name] = append(entries, name+"="+value), true
	}
	return entries, nil
}

// A scanner goes through a file, one comment or assignment at a time.
type scanner struct {
	file string
	// rest is the text that has not been read.
	rest string
	// line is the number of the line on which the current statement starts, and
	// fromLine is the text from there on.
	line     int
	fromLine string
}

func newScanner(file, text string) *scanner {
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	return &scanner{file: file, rest: text, line: 1, fromLine: text}
}

// locate starts err with the place of the current statement.
func (s *scanner) locate(err error) error { return fmt.Errorf("%s:%d: %w", s.file, s.line, err) }

// nextStatement skips empty lines, and those that start with one of commentMarks. It
// reports whether any other is left.
func (s *scanner) nextStatement(commentMarks string) bool {
	for s.skip(blanks + "\n"); s.startsWith(commentMarks); s.skip(blanks + "\n") {
		s.until("\n")
	}
	s.line += strings.Count(s.fromLine[:len(s.fromLine)-len(s.rest)], "\n")
	s.fromLine = s.rest
	return s.rest != ""
}

// skip reads past any of the characters, and reports whether there was one.
func (s *scanner) skip(characters string) bool {
	before := len(s.rest)
	s.rest = strings.TrimLeft(s.rest, characters)
	return len(s.rest) < before
}

func (s *scanner) startsWith(characters string) bool {
	return s.rest != "" && strings.IndexByte(characters, s.rest[0]) >= 0
}

// until reads up to the first of the characters, or to the end.
func (s *scanner) until(characters string) (read string) {
	end := strings.IndexAny(s.rest, characters)
	if end < 0 {
		end = len(s.rest)
	}
	read, s.rest = s.rest[:end], s.rest[end:]
	return read
}

// take reads one byte. It returns "" at the end.
func (s *scanner) take() (read string) {
	n := min(1, len(s.rest))
	read, s.rest = s.rest[:n], s.rest[n:]
	return read
}

// name reads "NAME=" or "export NAME=". If the line is anything else, it reads all of it.
func (s *scanner) name() (name string, hasValue bool) {
	name = strings.TrimRight(s.until("=\n"), blanks)
	if exported, ok := strings.CutPrefix(name, "export"); ok && strings.IndexAny(exported, blanks) == 0 {
		name = strings.TrimLeft(exported, blanks)
	}
	if !s.startsWith("=") {
		return name, false
	}
	if !isName(name) {
		s.until("\n")
		return "", false
	}
	s.take()
	return name, true
}

func isName(name string) bool {
	return name != "" && !strings.ContainsAny(name[:1], "0123456789") && !strings.ContainsFunc(name, func(c rune) bool { return !isNameCharacter(c) })
}

func isNameCharacter(c rune) bool {
	return c == '_' || '0' <= c && c <= '9' || 'A' <= c && c <= 'Z' || 'a' <= c && c <= 'z'
}

// These errors continue "the value of NAME".
var (
	errUnclosed  = errors.New("has a quote that is never closed")
	errExpansion = errors.New("has a $ or a `, which some programs expand and cgrun does not; write the value out, in single quotes")
)

func checkValue(name, value string) error {
	switch {
	case strings.ContainsRune(value, 0):
		return errors.New("has a NUL byte")
	case len(name)+len("=")+len(value) > maxEntry:
		return errors.New("is longer than the 128 KiB that the kernel allows")
	}
	return nil
}

// value reads what follows the "=" in a .env file, up to the end of its last line.
func (s *scanner) value() (value string, err error) {
	switch spaced := s.skip(blanks); {
	case spaced && s.startsWith("#"):
	case s.startsWith(`'`):
		value, err = s.singleQuoted()
	case s.startsWith(`"`):
		value, err = s.doubleQuoted()
	default:
		return unquoted(s.until("\n"))
	}
	if s.skip(blanks); err == nil && s.rest != "" && !s.startsWith("#\n") {
		return "", errors.New("goes on after its closing quote")
	}
	s.until("\n")
	return value, err
}

func unquoted(line string) (string, error) {
	value := strings.TrimRight(line[:commentStart(line)], blanks)
	switch {
	case hasExpansion(value):
		return "", errExpansion
	case strings.Contains(value, `\`):
		return "", errors.New("has a backslash, which some programs keep and others drop; put the value in single quotes")
	case strings.IndexAny(value, "“”„‘’") == 0:
		return "", errors.New("starts with a curly quote; use a straight one, or put the value in straight ones")
	}
	return value, nil
}

// commentStart returns the position of the first # that follows a blank, or else the line's length.
func commentStart(line string) int {
	for i := 1; i < len(line); i++ {
		if line[i] == '#' && strings.IndexByte(blanks, line[i-1]) >= 0 {
			return i
		}
	}
	return len(line)
}

// hasExpansion reports whether a shell would put a variable or a command's output into text.
func hasExpansion(text string) bool {
	for i := 1; i < len(text); i++ {
		if text[i-1] == '$' && (isNameCharacter(rune(text[i])) || strings.IndexByte("{($", text[i]) >= 0) {
			return true
		}
	}
	return strings.Contains(text, "`")
}

func (s *scanner) singleQuoted() (string, error) {
	s.take()
	value := s.until(`'`)
	if s.take() == "" {
		return "", errUnclosed
	}
	return value, nil
}

func (s *scanner) doubleQuoted() (string, error) {
	var value strings.Builder
	for s.take(); ; {
		plain := s.until(`"\`)
		if hasExpansion(plain) {
			return "", errExpansion
		}
		value.WriteString(plain)
		switch s.take() {
		case "":
			return "", errUnclosed
		case `"`:
			return value.String(), nil
		}
		escaped := s.take()
		if i := strings.Index("nrt", escaped); escaped != "" && i >= 0 {
			value.WriteByte("\n\r\t"[i])
		} else {
			value.WriteString(unescapeAsShell(escaped))
		}
	}
}

// unescapeAsShell returns what a backslash and one more byte mean between double quotes.
func unescapeAsShell(escaped string) string {
	switch escaped {
	case "\n":
		return ""
	case `"`, `\`, "$", "`":
		return escaped
	}
	return `\` + escaped
}
