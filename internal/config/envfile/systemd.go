package envfile

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// ParseSystemd returns each NAME=VALUE in the text of a unit's EnvironmentFile. It reads
// a value as systemd does, and warns of the lines that systemd would pass over or that
// may not mean what was intended.
//
// It differs from systemd in taking "export NAME=VALUE", and in refusing a quote that is
// never closed, which would swallow the rest of the file.
func ParseSystemd(file, text string) (entries, warnings []string, err error) {
	const maxWarnings = 10
	s := newScanner(file, text)
	warn := func(err error) {
		if len(warnings) < maxWarnings {
			warnings = append(warnings, s.locate(err).Error())
		}
	}
	for s.nextStatement("#;") {
		name, hasValue := s.name()
		if !hasValue {
			warn(fmt.Errorf("%w, so it is ignored", errNoAssignment))
			continue
		}
		value, hasComment, err := s.systemdValue()
		if err == nil {
			err = checkValue(name, value)
		}
		if err != nil {
			return nil, nil, s.locate(fmt.Errorf("the value of %.80s %w", name, err))
		}
		if hasComment {
			warn(fmt.Errorf("the # and what follows are part of the value of %.80s, as in systemd; put a comment on a line of its own", name))
		}
		entries = append(entries, name+"="+value)
	}
	return entries, warnings, nil
}

// systemdValue reads any number of quoted parts, and then unquoted text in which quotes
// mean nothing. hasComment says that this text seems to end in a comment.
func (s *scanner) systemdValue() (value string, hasComment bool, err error) {
	var parts strings.Builder
	spaced := s.skip(blanks)
	for ; s.startsWith(`'"`); spaced = s.skip(blanks) {
		read := s.singleQuoted
		if s.startsWith(`"`) {
			read = s.systemdDoubleQuoted
		}
		part, err := read()
		if err != nil {
			return "", false, err
		}
		parts.WriteString(part)
	}
	hasComment = spaced && s.startsWith("#")
	for {
		plain := s.until("\\\n")
		hasComment = hasComment || commentStart(plain) < len(plain)
		if s.take() != `\` {
			return parts.String() + strings.TrimRight(plain, blanks), hasComment, nil
		}
		// A backslash at the end of a line continues the value on the next.
		parts.WriteString(plain + strings.TrimSuffix(s.take(), "\n"))
	}
}

func (s *scanner) systemdDoubleQuoted() (string, error) {
	var value strings.Builder
	for s.take(); ; value.WriteString(unescapeAsShell(s.take())) {
		value.WriteString(s.until(`"\`))
		switch s.take() {
		case "":
			return "", errUnclosed
		case `"`:
			return value.String(), nil
		}
	}
}

// SplitSystemd returns each NAME=VALUE in the value of a unit's Environment property.
// Spaces separate them, except between quotes, and backslashes are as in C.
func SplitSystemd(text string) (entries []string, err error) {
	const spaces = blanks + "\r\n"
	s := &scanner{rest: text}
	for s.skip(spaces); s.rest != ""; s.skip(spaces) {
		var entry strings.Builder
		for quote := ""; quote != "" || s.rest != "" && !s.startsWith(spaces); {
			switch next := s.take(); {
			case next == "":
				return nil, errors.New("a quote is never closed")
			case next == quote:
				quote = ""
			case quote == "" && (next == `"` || next == `'`):
				quote = next
			case next != `\`:
				entry.WriteString(next)
			default:
				meant, err := s.cEscape()
				if err != nil {
					return nil, err
				}
				entry.WriteString(meant)
			}
		}
		if name, _, hasValue := strings.Cut(entry.String(), "="); !hasValue || !isName(name) || strings.ContainsRune(entry.String(), 0) {
			return nil, fmt.Errorf(`word %d is not NAME=VALUE; a value with spaces needs quotes, as in Environment="A=b c"`, len(entries)+1)
		}
		entries = append(entries, entry.String())
	}
	return entries, nil
}

// cEscape reads what follows a backslash. To C's escapes systemd adds \s, for a space.
func (s *scanner) cEscape() (string, error) {
	if s.startsWith(`'"s`) {
		return strings.Replace(s.take(), "s", " ", 1), nil
	}
	// The longest escape is \U and eight digits.
	head := s.rest[:min(len(s.rest), 9)]
	c, isCharacter, tail, err := strconv.UnquoteChar(`\`+head, 0)
	if err != nil {
		return "", errors.New(`a backslash starts no escape that systemd knows; write \\ for a backslash`)
	}
	if s.rest = s.rest[len(head)-len(tail):]; isCharacter {
		return string(c), nil
	}
	return string([]byte{byte(c)}), nil
}
