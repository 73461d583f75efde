package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/text"
)

// Entry is what is left of one option's settings once all layers have applied.
type Entry struct {
	Key     string   `json:"key"`
	Values  []string `json:"values"`
	Sources []string `json:"sources"`

	option *Option
}

// Entries returns the settings that are in force, with the defaults that matter.
func (r *Run) Entries() []Entry {
	var settings []Setting
	topics := Topics()
	for _, topic := range topics {
		if topic.Title == sandboxTitle && r.Spec.Sandbox == nil {
			continue
		}
		for _, o := range topic.Options {
			if o.Default != "" {
				settings = append(settings, Setting{Key: o.Name, Value: o.Default, source: "default"})
			}
		}
	}
	return newTable(topics).merge(append(settings, r.applied...))
}

// merge keeps each option's last value, or all the values of one that repeats.
// The entries are in the order of their last settings, because two options can
// set the same thing, as "memory" and a MemoryMax property do, and the later wins.
func (t table) merge(settings []Setting) []Entry {
	entries := []Entry{}
	for _, s := range settings {
		o := t.byName[s.Key]
		if o.flagOnly || o.Name == profileKey {
			continue
		}
		e := Entry{Key: o.Name, Values: []string{}, option: o}
		if i := slices.IndexFunc(entries, func(e Entry) bool { return e.option == o }); i >= 0 {
			if o.Repeat && !s.empties {
				e = entries[i]
			}
			entries = slices.Delete(entries, i, i+1)
		}
		if o.canonical != nil {
			s.Value = o.canonical(s.Value)
		}
		if !s.empties {
			e.Values = append(e.Values, s.Value)
		}
		e.Sources = append(e.Sources, cmp.Or(s.source, "command line"))
		entries = append(entries, e)
	}
	for i := range entries {
		entries[i].Sources = slices.Compact(entries[i].Sources)
	}
	return entries
}

// FormatEntries writes entries as the lines of a profile, each with its sources
// in a comment.
func FormatEntries(entries []Entry) string {
	var b strings.Builder
	for _, e := range entries {
		values := make([]string, len(e.Values))
		for i, value := range e.Values {
			if values[i] = value; e.option.Arg != "" {
				values[i] = quoteTOML(value)
			}
		}
		value := strings.Join(values, ", ")
		if e.option.Repeat {
			value = "[" + value + "]"
		}
		fmt.Fprintf(&b, "%-32s # %s\n", e.Key+" = "+value, text.Line(strings.Join(e.Sources, ", ")))
	}
	return b.String()
}

// quoteTOML writes a string with nothing in it that could act on a terminal.
// Go's own quoting has escapes that TOML lacks.
func quoteTOML(s string) string {
	var b strings.Builder
	for _, r := range s {
		switch {
		case r == '"', r == '\\':
			b.WriteString(`\` + string(r))
		case text.Line(string(r)) != string(r):
			fmt.Fprintf(&b, `\U%08X`, r)
		default:
			b.WriteRune(r)
		}
	}
	return `"` + b.String() + `"`
}
