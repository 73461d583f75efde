package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"golang.org/x/term"

	"github.com/cgrun/cgrun/internal/config/profile"
)

const profileOption = "profile"

// setting is one value for an option, from a file or the command line.
type setting struct {
	option *option
	value  string
	// source is the file and line, or empty for a flag.
	source string
	// empties stands for `key = []`, which drops the values before it.
	empties bool
	// terminal means that it applies only on a terminal.
	terminal bool
}

// configure sets the configuration files' values, then the profiles', then the
// flags'. It returns the first fault, but sets all that it can, since a refusal
// too must go where --report and --json say.
func (l *launch) configure() error {
	store := profile.DefaultStore()
	files, first := store.Defaults()
	for _, s := range l.given {
		if s.option.name == profileOption {
			more, err := store.Load(s.value)
			files, first = append(files, more...), cmp.Or(first, s.blame(err))
		}
	}
	settings, err := l.read(files)
	if slices.ContainsFunc(settings, func(s setting) bool { return s.terminal }) && !onTerminal() {
		// A fault is a fault wherever the file is first tried.
		err = cmp.Or(err, checkFiles(files))
		settings = slices.DeleteFunc(settings, func(s setting) bool { return s.terminal })
	}
	return cmp.Or(first, err, l.apply(append(settings, earlyFirst(l.given)...)))
}

func onTerminal() bool {
	return term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd()))
}

// checkFiles tries every setting of the files on a launch of its own.
func checkFiles(files []profile.Profile) error {
	l := newLaunch()
	settings, err := l.read(files)
	return cmp.Or(err, l.apply(settings))
}

// read matches the files' keys with options. Each file's [terminal] table
// comes after the rest of it.
func (l *launch) read(files []profile.Profile) (settings []setting, first error) {
	for _, file := range files {
		for _, terminal := range []bool{false, true} {
			var layer []setting
			for _, entry := range file.Settings {
				if entry.Terminal != terminal {
					continue
				}
				more, err := l.readEntry(entry, file.File)
				if err != nil && first == nil {
					first = fmt.Errorf("%s: %w", entry.Source, err)
				}
				layer = append(layer, more...)
			}
			settings = append(settings, earlyFirst(layer)...)
		}
	}
	return settings, first
}

func (l *launch) readEntry(entry profile.Setting, file string) ([]setting, error) {
	i := slices.IndexFunc(l.options, func(o *option) bool { return o.name == entry.Key })
	if i < 0 {
		near, _ := l.nearest(entry.Key)
		return nil, fmt.Errorf("unknown key %q; the nearest is %q", entry.Key, near)
	}
	s := setting{option: l.options[i], source: entry.Source, terminal: entry.Terminal}
	switch {
	case s.option.flagOnly:
		return nil, fmt.Errorf("%s is a flag only, not a key", entry.Key)
	case entry.List && !s.option.repeat:
		return nil, fmt.Errorf("%s takes one value, not an array or a table", entry.Key)
	case entry.Table:
		return nil, nil
	case len(entry.Values) == 0:
		s.empties = true
		return []setting{s}, nil
	}
	settings := make([]setting, len(entry.Values))
	for i, value := range entry.Values {
		if s.value = value; s.option.resolve != nil {
			s.value = s.option.resolve(value, file)
		}
		settings[i] = s
	}
	return settings, nil
}

func earlyFirst(layer []setting) []setting {
	var early, rest []setting
	for _, s := range layer {
		if s.option.early {
			early = append(early, s)
		} else {
			rest = append(rest, s)
		}
	}
	return append(early, rest...)
}

// apply sets the values in order, and keeps them in l.applied.
func (l *launch) apply(settings []setting) (first error) {
	lastEmptied := map[*option]int{}
	for i, s := range settings {
		if s.empties {
			lastEmptied[s.option] = i
		}
	}
	for i, s := range settings {
		if i >= lastEmptied[s.option] {
			first = cmp.Or(first, s.blame(s.set()))
			l.applied = append(l.applied, s)
		}
	}
	return first
}

func (s setting) set() error {
	switch {
	case s.empties:
		if s.option.emptied != nil {
			s.option.emptied()
		}
		return nil
	case s.value == "--" && s.source == "":
		return errors.New(`needs a value before "--"`)
	}
	return s.option.set(s.value)
}

// blame puts the flag, or the file, line and key, before an error.
func (s setting) blame(err error) error {
	switch {
	case err == nil:
		return nil
	case s.source != "":
		return fmt.Errorf("%s: %s: %w", s.source, s.option.name, err)
	case s.option.short != "":
		return fmt.Errorf("-%s/--%s: %w", s.option.short, s.option.name, err)
	}
	return fmt.Errorf("--%s: %w", s.option.name, err)
}

// nearest returns the option whose name is most like name, and whether it is
// close enough to be what was meant.
func (l *launch) nearest(name string) (best string, isClose bool) {
	const longest = 40
	name = strings.ToLower(name[:min(len(name), longest)])
	least := longest + 1
	for _, o := range l.options {
		distance := levenshtein.ComputeDistance(name, o.name)
		if len(name) > 2 && strings.HasPrefix(o.name, name) || len(o.name) > 3 && strings.HasPrefix(name, o.name) {
			distance = min(distance, 2)
		}
		if distance < least && o.help != "" {
			best, least = o.name, distance
		}
	}
	return best, least <= 2 && len(name) > 2
}
