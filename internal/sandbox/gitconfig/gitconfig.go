// Package gitconfig holds git's settings as values, and says which of them are harmless.
//
// It does not parse configuration files. Git does that, and [ParseList] reads its output.
package gitconfig

import (
	"slices"
	"strings"
)

// A Setting is one line of a configuration.
type Setting struct {
	// Key is section.name or section.subsection.name, as git prints it.
	Key   string
	Value string
	// Bare means that the line has no "=", which git reads as true.
	Bare bool
}

// Parse reads one record of "git config --list --null".
func Parse(record string) Setting {
	key, value, hasValue := strings.Cut(record, "\n")
	return Setting{Key: key, Value: value, Bare: !hasValue}
}

// Settings are in the order in which git reads them.
type Settings []Setting

// ParseList reads the output of "git config --list --null".
func ParseList(out string) (settings Settings) {
	for record := range strings.SplitSeq(out, "\x00") {
		if record != "" {
			settings = append(settings, Parse(record))
		}
	}
	return settings
}

// Split returns the parts of the key. The subsection begins with a dot, if there is one.
func (s Setting) Split() (section, subsection, name string) {
	first, last := strings.IndexByte(s.Key, '.'), strings.LastIndexByte(s.Key, '.')
	if first < 0 {
		return "", "", s.Key
	}
	return s.Key[:first], s.Key[first:last], s.Key[last+1:]
}

// Is reports whether the key matches one of the patterns, which spaces separate. A pattern
// is a key, a key with * for its subsection, or the name of a whole section.
func (s Setting) Is(patterns string) bool {
	section, subsection, name := s.Split()
	general := s.Key
	if subsection != "" {
		general = section + ".*." + name
	}
	for pattern := range strings.FieldsSeq(patterns) {
		if section != "" && (pattern == general || pattern == section) {
			return true
		}
	}
	return false
}

// IsTrue reads the value as git reads a boolean.
func (s Setting) IsTrue() bool {
	return s.Bare || !slices.Contains([]string{"", "0", "false", "no", "off"}, strings.ToLower(s.Value))
}

// All returns the settings that have this key.
func (list Settings) All(key string) (found Settings) {
	for _, s := range list {
		if s.Key == key {
			found = append(found, s)
		}
	}
	return found
}

// Last returns the setting that is in force for a key.
func (list Settings) Last(key string) (Setting, bool) {
	for _, s := range slices.Backward(list) {
		if s.Key == key {
			return s, true
		}
	}
	return Setting{}, false
}

// ByKey groups the settings by their keys.
func (list Settings) ByKey() map[string]Settings {
	groups := map[string]Settings{}
	for _, s := range list {
		groups[s.Key] = append(groups[s.Key], s)
	}
	return groups
}

// String returns the text of a configuration file with these settings.
func (list Settings) String() string {
	var text strings.Builder
	previous := ""
	for _, s := range list {
		section, subsection, name := s.Split()
		if section+subsection != previous {
			previous = section + subsection
			if subsection != "" {
				section += " " + Quote(subsection[1:])
			}
			text.WriteString("[" + section + "]\n")
		}
		if !s.Bare {
			name += " = " + Quote(s.Value)
		}
		text.WriteString("\t" + name + "\n")
	}
	return text.String()
}

// Quote quotes text as git's configuration and attribute files expect.
func Quote(text string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(text) + `"`
}
