// Package environ builds environments, which are lists of NAME=VALUE. Its time grows
// linearly with the number of variables.
package environ

import (
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/fault"
)

const nameCharacters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

// Build keeps the variables of base that allow names, or all if allow is nil, and puts
// set on top. An entry of allow is NAME or PREFIX*. An entry of set is NAME=VALUE, or
// NAME for its value in base, if it has one. The result is never nil.
func Build(base, allow, set []string) ([]string, error) {
	allowed, err := newFilter(allow)
	if err != nil {
		return nil, err
	}
	kept := []string{}
	for _, entry := range base {
		if allow == nil || allowed.admits(nameOf(entry)) {
			kept = append(kept, entry)
		}
	}
	if len(set) == 0 {
		return kept, nil
	}
	// Of two variables with one name, getenv finds the first.
	inBase := make(map[string]string, len(base))
	for _, entry := range slices.Backward(base) {
		inBase[nameOf(entry)] = entry
	}
	var entries []string
	for _, entry := range set {
		name, _, hasValue := strings.Cut(entry, "=")
		if name == "" || strings.ContainsAny(name, "* \t\n") || strings.ContainsRune(entry, 0) {
			return nil, fault.Invalid(fault.Env, "%q is not the name of a variable", name)
		}
		if !hasValue {
			entry, hasValue = inBase[name]
		}
		if hasValue {
			entries = append(entries, entry)
		}
	}
	return Set(kept, entries...), nil
}

// Set returns a copy of env with the entries at its end, in place of any variables of
// their names. Of two entries with one name, the last counts.
func Set(env []string, entries ...string) []string {
	last := make(map[string]int, len(entries))
	for i, entry := range entries {
		last[nameOf(entry)] = i
	}
	result := make([]string, 0, len(env)+len(last))
	for _, entry := range env {
		if _, replaced := last[nameOf(entry)]; !replaced {
			result = append(result, entry)
		}
	}
	for i, entry := range entries {
		if last[nameOf(entry)] == i {
			result = append(result, entry)
		}
	}
	return result
}

func nameOf(entry string) string {
	name, _, _ := strings.Cut(entry, "=")
	return name
}

// filter is a set of patterns, each NAME or PREFIX*.
type filter struct{ names, prefixes map[string]bool }

func newFilter(patterns []string) (filter, error) {
	f := filter{map[string]bool{}, map[string]bool{}}
	for _, pattern := range patterns {
		name, isPrefix := strings.CutSuffix(pattern, "*")
		switch {
		case name == "" || strings.Trim(name, nameCharacters) != "":
			return f, fault.Invalid(fault.Env, "the variable pattern %q is neither NAME nor PREFIX*", pattern)
		case isPrefix:
			f.prefixes[name] = true
		default:
			f.names[name] = true
		}
	}
	return f, nil
}

func (f filter) admits(name string) bool {
	for length := range len(name) + 1 {
		if f.prefixes[name[:length]] {
			return true
		}
	}
	return f.names[name]
}
