package config

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cgrun/cgrun/internal/config/textfile"
	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/fault"
)

// Option is one flag of "cgrun run", and the profile key of the same name.
type Option struct {
	Name, Short string
	// Arg names the value in the help. It is empty for a switch.
	Arg string
	// Help is empty for a flag that the help leaves out.
	Help string
	// Default is the value that applies when none is given. It is only displayed.
	Default string
	// Repeat means that values add up, over files and flags alike.
	Repeat bool
	// Words are the values that a shell can suggest.
	Words []string
	// Field is the field of the Spec that the option sets, if it sets one. An error
	// in the option's value carries it, and messages call it by this flag.
	Field fault.Field

	// set checks one value and stores it in the draft. It is called for each
	// layer in turn, and also when nothing will run, so it changes nothing else.
	set func(value string) error
	// emptied, if not nil, is called for a file's `key = []`.
	emptied func()
	// canonical, if not nil, respells a valid value for display.
	canonical func(value string) string
	// warning, if not nil, says what is doubtful about a valid value, or returns "".
	warning func(value string) string
	// resolve, if not nil, completes a value that was found in the given file.
	resolve func(value, file string) string
	// early sets the option before the others of its layer, so that they win.
	early bool
	// flagOnly means that a file may not set the option.
	flagOnly bool
}

func (o Option) withShort(letter string) Option {
	o.Short = letter
	return o
}

func (o Option) withDefault(value string) Option {
	o.Default = value
	return o
}

// onSwitch makes a switch that calls set.
func onSwitch(name string, field fault.Field, help string, set func(on bool)) Option {
	return Option{Name: name, Field: field, Help: help,
		set: func(value string) error {
			on, err := parseSwitch(value)
			if err == nil {
				set(on)
			}
			return err
		},
		canonical: respell(parseSwitch, strconv.FormatBool),
	}
}

func parseSwitch(value string) (bool, error) {
	switch strings.ToLower(value) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", value)
}

// toggle makes a switch that is stored in a bool.
func toggle(name string, field fault.Field, help string, into *bool) Option {
	return onSwitch(name, field, help, func(on bool) { *into = on })
}

// parsed makes an option that stores what parse returns.
func parsed[T any](name string, field fault.Field, arg, help string, into *T, parse func(string) (T, error)) Option {
	return Option{Name: name, Field: field, Arg: arg, Help: help, set: func(value string) error {
		v, err := parse(value)
		if err == nil {
			*into = v
		}
		return err
	}}
}

// respell makes an Option's canonical function from a parser and its inverse.
func respell[T any](parse func(string) (T, error), format func(T) string) func(string) string {
	return func(value string) string {
		v, err := parse(value)
		if err != nil {
			return value
		}
		return format(v)
	}
}

// word makes an option that takes any text but the empty one.
func word(name string, field fault.Field, arg, help string, into *string) Option {
	return parsed(name, field, arg, help, into, func(value string) (string, error) {
		if value == "" {
			return "", errors.New("the value is empty")
		}
		return value, nil
	})
}

// resettable makes an option that takes any text. The empty one restores the default.
func resettable(name string, field fault.Field, arg, help string, into *string) Option {
	return parsed(name, field, arg, help, into, func(value string) (string, error) { return value, nil })
}

// path makes an option that names a file. No shell reads a profile, so a "~" in
// one is expanded here.
func path(name string, field fault.Field, arg, help string, into *string) Option {
	o := word(name, field, arg, help, into)
	o.resolve = func(value, _ string) string { return textfile.ExpandHome(value) }
	return o
}

// repeated makes an option that calls add for each of its values.
func repeated(name string, field fault.Field, arg, help string, add func(value string) error) Option {
	return Option{Name: name, Field: field, Arg: arg, Help: help, Repeat: true, set: add}
}

// list makes an option that collects its values.
func list(name string, field fault.Field, arg, help string, into *[]string) Option {
	return repeated(name, field, arg, help, func(value string) error {
		*into = append(*into, value)
		return nil
	})
}

// choice makes an option that takes one of a few words.
func choice(name string, field fault.Field, help string, into *string, words ...string) Option {
	o := parsed(name, field, strings.Join(words, "|"), help, into, func(value string) (string, error) {
		return value, OneOf(value, words...)
	})
	o.Words = words
	return o
}

// OneOf refuses a value that is not one of the words.
func OneOf(value string, words ...string) error {
	if slices.Contains(words, value) {
		return nil
	}
	last := len(words) - 1
	return fmt.Errorf("%q is not %s or %s", value, strings.Join(words[:last], ", "), words[last])
}

// duration makes an option that takes a duration, and stores convert's result.
func duration(name string, field fault.Field, help string, into *time.Duration, convert func(time.Duration) time.Duration) Option {
	o := parsed(name, field, "DURATION", help, into, func(value string) (time.Duration, error) {
		d, err := units.ParseDuration(value)
		return convert(d), err
	})
	o.canonical, o.warning = respell(units.ParseDuration, units.FormatDuration), units.DurationWarning
	return o
}

func parseInt(value string, least, most int64) (int64, error) {
	n, err := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%q is not a whole number from %d to %d", value, least, most)
	}
	return n, nil
}
