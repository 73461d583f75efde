package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/text"
)

// entry is what is left of one option's settings once all layers have applied.
type entry struct {
	Key     string   `json:"key"`
	Values  []string `json:"values"`
	Sources []string `json:"sources"`

	option *option
}

// merge keeps each option's last value, or all those of a list. The order is
// that of the last settings, since of --memory and -p MemoryMax the later wins.
func merge(settings []setting) []entry {
	entries := []entry{}
	for _, s := range settings {
		o := s.option
		if o.flagOnly || o.name == profileOption {
			continue
		}
		e := entry{Key: o.name, Values: []string{}, option: o}
		if i := slices.IndexFunc(entries, func(e entry) bool { return e.option == o }); i >= 0 {
			if o.repeat && !s.empties {
				e = entries[i]
			}
			entries = slices.Delete(entries, i, i+1)
		}
		if o.canonical != nil {
			s.value = o.canonical(s.value)
		}
		if !s.empties {
			e.Values = append(e.Values, s.value)
		}
		e.Sources = append(e.Sources, cmp.Or(s.source, "command line"))
		entries = append(entries, e)
	}
	for i := range entries {
		entries[i].Sources = slices.Compact(entries[i].Sources)
	}
	return entries
}

func formatEntries(entries []entry) string {
	var b strings.Builder
	for _, e := range entries {
		values := make([]string, len(e.Values))
		for i, value := range e.Values {
			if values[i] = value; e.option.arg != "" {
				values[i] = quoteTOML(value)
			}
		}
		value := strings.Join(values, ", ")
		if e.option.repeat {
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
