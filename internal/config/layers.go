package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/cgrun/cgrun/internal/config/profile"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/report"
)

const profileKey = "profile"

// layers returns the files' settings that apply, and then the request's own. It
// goes on after an error, and returns the first.
func (d *draft) layers(files []Setting, onTerminal bool) (settings []Setting, first error) {
	settings = slices.Clone(files)
	if !onTerminal && slices.ContainsFunc(files, isForTerminal) {
		// A bad value is refused wherever its file is first tried, and not only
		// on the day that someone uses a terminal.
		first = newDraft(Request{}).apply(files)
		settings = slices.DeleteFunc(settings, isForTerminal)
	}
	var own []Setting
	for _, s := range d.request.Settings {
		if d.options.byName[s.Key] == nil {
			first = cmp.Or(first, d.options.unknownKey(s.Key))
			continue
		}
		own = append(own, s)
	}
	return append(settings, d.earlyFirst(own)...), first
}

func isForTerminal(s Setting) bool { return s.terminal }

// readFiles returns the settings of the configuration files and of the profiles
// that the request names. A file's [terminal] table comes after the rest of it.
// It goes on after an error, and returns the first.
func (d *draft) readFiles() (settings []Setting, first error) {
	store := d.request.Store
	var files []profile.Profile
	if d.stepOf == nil {
		files, first = store.Defaults()
	}
	for _, s := range d.request.Settings {
		if s.Key == profileKey {
			more, err := store.Load(s.Value)
			files, first = append(files, more...), cmp.Or(first, d.locateError(s, err))
		}
	}
	for _, file := range files {
		for _, terminal := range []bool{false, true} {
			var layer []Setting
			for _, entry := range file.Settings {
				if entry.Terminal != terminal {
					continue
				}
				more, err := d.readEntry(entry, file.File)
				if err != nil && first == nil {
					first = fmt.Errorf("%s: %w", entry.Source, err)
				}
				layer = append(layer, more...)
			}
			settings = append(settings, d.earlyFirst(layer)...)
		}
	}
	return settings, fault.Tag(report.CodeInvalid, fault.None, first)
}

// readEntry turns one key of a file into a setting for each of its values.
func (d *draft) readEntry(entry profile.Setting, file string) ([]Setting, error) {
	o := d.options.byName[entry.Key]
	s := Setting{Key: entry.Key, source: entry.Source, terminal: entry.Terminal}
	switch {
	case o == nil:
		return nil, d.options.unknownKey(entry.Key)
	case o.flagOnly:
		return nil, fault.Invalid(o.Field, "%s is a flag only, not a key", entry.Key)
	case entry.List && !o.Repeat:
		return nil, fault.Invalid(o.Field, "%s takes one value, not an array or a table", entry.Key)
	case entry.Table:
		return nil, nil
	case len(entry.Values) == 0:
		s.empties = true
		return []Setting{s}, nil
	}
	settings := make([]Setting, len(entry.Values))
	for i, value := range entry.Values {
		if s.Value = value; o.resolve != nil {
			s.Value = o.resolve(value, file)
		}
		settings[i] = s
	}
	return settings, nil
}

// earlyFirst moves the settings of early options to the front of a layer.
func (d *draft) earlyFirst(layer []Setting) []Setting {
	var early []Setting
	rest := make([]Setting, 0, len(layer))
	for _, s := range layer {
		if d.options.byName[s.Key].early {
			early = append(early, s)
		} else {
			rest = append(rest, s)
		}
	}
	return slices.Insert(rest, 0, early...)
}

// apply sets the values in order, except those that a later `key = []` drops.
// It goes on after an error, and returns the first.
func (d *draft) apply(settings []Setting) (first error) {
	lastEmptied := map[string]int{}
	for i, s := range settings {
		if s.empties {
			lastEmptied[s.Key] = i
		}
	}
	for i, s := range settings {
		if i >= lastEmptied[s.Key] {
			first = cmp.Or(first, d.locateError(s, d.set(s)))
			d.applied = append(d.applied, s)
		}
	}
	return first
}

func (d *draft) set(s Setting) error {
	o := d.options.byName[s.Key]
	switch {
	case s.empties:
		if o.emptied != nil {
			o.emptied()
		}
		return nil
	case s.Value == "--" && s.source == "":
		return errors.New(`needs a value before "--"`)
	}
	return o.set(s.Value)
}

// locateError starts an error with the place of the setting that caused it, and gives
// it the option's field.
func (d *draft) locateError(s Setting, err error) error {
	if err == nil {
		return nil
	}
	return fault.Tag(report.CodeInvalid, d.options.byName[s.Key].Field, fmt.Errorf("%s: %w", d.placeOf(s), err))
}

// placeOf names a setting by its flag, or by its file, line and key.
func (d *draft) placeOf(s Setting) string {
	switch short := d.options.byName[s.Key].Short; {
	case s.source != "":
		return s.source + ": " + s.Key
	case d.request.NamesKeys:
		return `"` + s.Key + `"`
	case short != "":
		return "-" + short + "/--" + s.Key
	}
	return "--" + s.Key
}
