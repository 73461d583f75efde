package runner

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

const nameCharacters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

// Environment builds a command's environment from base, usually os.Environ().
//
// If allow is not nil, only the variables that it names are kept; an entry is a
// NAME or a PREFIX*. Each entry of set then goes on top: NAME=VALUE, or NAME
// for its value in base, if it has one. The result is never nil.
func Environment(base, allow, set []string) ([]string, error) {
	for _, pattern := range allow {
		if name := strings.TrimSuffix(pattern, "*"); name == "" || strings.Trim(name, nameCharacters) != "" {
			return nil, fmt.Errorf("the variable pattern %q is neither NAME nor PREFIX*", pattern)
		}
	}
	env := []string{}
	for _, entry := range base {
		if allow == nil || slices.ContainsFunc(allow, func(pattern string) bool { return matches(entry, pattern) }) {
			env = append(env, entry)
		}
	}
	for _, entry := range set {
		name, _, hasValue := strings.Cut(entry, "=")
		if name == "" || strings.ContainsAny(name, "* \t\n") || strings.ContainsRune(entry, 0) {
			return nil, fmt.Errorf("%q is not the name of a variable", name)
		}
		if !hasValue {
			i := slices.IndexFunc(base, func(entry string) bool { return nameOf(entry) == name })
			if i < 0 {
				continue
			}
			entry = base[i]
		}
		env = setenv(env, entry)
	}
	return env, nil
}

func nameOf(entry string) string {
	name, _, _ := strings.Cut(entry, "=")
	return name
}

func matches(entry, pattern string) bool {
	if prefix, ok := strings.CutSuffix(pattern, "*"); ok {
		return strings.HasPrefix(nameOf(entry), prefix)
	}
	return nameOf(entry) == pattern
}

// setenv returns a copy of env with the entries in place of any of their names.
func setenv(env []string, entries ...string) []string {
	env = slices.Clone(env)
	for _, entry := range entries {
		env = append(slices.DeleteFunc(env, func(old string) bool { return nameOf(old) == nameOf(entry) }), entry)
	}
	return env
}

// completeCommands fills in what the commands inherit, and adds the run's own
// variables.
func (s *Spec) completeCommands(scratch string) {
	if s.Env == nil {
		s.Env = setenv(os.Environ(), s.User.Environ()...)
	}
	own := []string{"CGRUN_ID=" + s.ID}
	if scratch != "" {
		own = append(own, "CGRUN_SCRATCH="+scratch)
	}
	for _, command := range s.commands() {
		if command.Env == nil {
			command.Env = s.Env
		}
		if command.Dir == "" {
			command.Dir = s.Dir
		}
		command.Env = setenv(command.Env, own...)
	}
}
