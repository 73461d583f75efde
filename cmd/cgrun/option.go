package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/internal/config/units"
)

// option is one flag of run, and the profile key of the same name.
type option struct {
	name, short string
	// arg names the value in the help. It is empty for a switch.
	arg string
	// help is empty for a flag that the help leaves out.
	help string
	// standard is the value that applies when none is given, for display.
	standard string
	// repeat means that values add up, over files and flags alike.
	repeat bool
	// set checks and stores one value. It is called for each layer in turn, and
	// for --dry-run too, so it has no effect outside the launch.
	set func(value string) error

	// emptied, if any, is told of a file's `key = []`.
	emptied func()
	// canonical, if any, respells a valid value for display.
	canonical func(value string) string
	// resolve, if any, completes a value that was found in file.
	resolve func(value, file string) string
	// complete, if any, suggests values to a shell.
	complete cobra.CompletionFunc
	// early sets the option before the others of its layer, so that they win.
	early bool
	// flagOnly keeps the option out of files.
	flagOnly bool
}

func (o option) withShort(letter string) option {
	o.short = letter
	return o
}

func (o option) withStandard(value string) option {
	o.standard = value
	return o
}

// onSwitch makes a switch that calls set.
func onSwitch(name, help string, set func(on bool)) option {
	return option{name: name, help: help,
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

func toggle(name, help string, field *bool) option {
	return onSwitch(name, help, func(on bool) { *field = on })
}

// parsed makes an option that stores what parse gives.
func parsed[T any](name, arg, help string, field *T, parse func(string) (T, error)) option {
	return option{name: name, arg: arg, help: help, set: func(value string) error {
		v, err := parse(value)
		if err == nil {
			*field = v
		}
		return err
	}}
}

func respell[T any](parse func(string) (T, error), format func(T) string) func(string) string {
	return func(value string) string {
		v, err := parse(value)
		if err != nil {
			return value
		}
		return format(v)
	}
}

func word(name, arg, help string, field *string) option {
	return parsed(name, arg, help, field, func(value string) (string, error) {
		if value == "" {
			return "", errors.New("the value is empty")
		}
		return value, nil
	})
}

// resettable is a word that may be empty, for the default.
func resettable(name, arg, help string, field *string) option {
	return parsed(name, arg, help, field, func(value string) (string, error) { return value, nil })
}

func list(name, arg, help string, field *[]string) option {
	return option{name: name, arg: arg, help: help, repeat: true, set: func(value string) error {
		*field = append(*field, value)
		return nil
	}}
}

func choice(name, help string, field *string, words ...string) option {
	o := parsed(name, strings.Join(words, "|"), help, field, func(value string) (string, error) {
		return value, oneOf(value, words...)
	})
	o.complete = completeWords(words...)
	return o
}

func oneOf(value string, words ...string) error {
	if slices.Contains(words, value) {
		return nil
	}
	last := len(words) - 1
	return fmt.Errorf("%q is not %s or %s", value, strings.Join(words[:last], ", "), words[last])
}

// duration makes an option that stores what meaning makes of a duration.
func duration(name, help string, field *time.Duration, meaning func(time.Duration) time.Duration) option {
	o := parsed(name, "DURATION", help, field, func(value string) (time.Duration, error) {
		d, err := units.ParseDuration(value)
		return meaning(d), err
	})
	o.canonical, o.complete = respell(units.ParseDuration, units.FormatDuration), cobra.NoFileCompletions
	return o
}

func parseInt(value string, least, most int64) (int64, error) {
	n, err := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%q is not a whole number from %d to %d", value, least, most)
	}
	return n, nil
}
