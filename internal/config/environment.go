package config

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/config/envfile"
	"github.com/cgrun/cgrun/internal/config/textfile"
	"github.com/cgrun/cgrun/internal/fault"
)

const envFileKey = "env-file"

// moreVariables are the sources of variables other than the setting "setenv".
type moreVariables struct {
	// files are the values of "env-file".
	files []string
	// unit has each NAME=VALUE of the Environment properties, and unitFiles the
	// values of the EnvironmentFile ones.
	unit, unitFiles []string
}

func (d *draft) envFileOption() Option {
	o := repeated(envFileKey, fault.Env, "FILE", "set the variables in this file of NAME=VALUE lines; -E goes on top", func(file string) error {
		if file == "" {
			return errors.New("the value is empty")
		}
		d.moreEnv.files = append(d.moreEnv.files, file)
		return nil
	})
	o.resolve = textfile.Beside
	return o
}

// variables returns all that the settings add to the environment. Of two entries with one
// name the later counts, so the order is that of Docker for "env-file", and that of
// systemd for EnvironmentFile.
func (d *draft) variables() (entries []string, err error) {
	for _, file := range d.moreEnv.files {
		text, err := d.readVariables(file)
		var more []string
		if err == nil {
			more, err = envfile.Parse(file, text)
		}
		if err != nil {
			return nil, fmt.Errorf("--%s: %w", envFileKey, err)
		}
		entries = append(entries, more...)
	}
	entries = append(append(entries, d.moreEnv.unit...), d.env...)
	for _, pattern := range d.moreEnv.unitFiles {
		more, err := d.readUnitFiles(pattern)
		if err != nil {
			return nil, fmt.Errorf("EnvironmentFile: %w", err)
		}
		entries = append(entries, more...)
	}
	return entries, nil
}

// readUnitFiles reads the files that an EnvironmentFile property names. It may have
// wildcards, and a "-" before it allows the file to be missing.
func (d *draft) readUnitFiles(pattern string) (entries []string, err error) {
	pattern, optional := strings.CutPrefix(pattern, "-")
	files, _ := filepath.Glob(pattern) // What is no valid pattern may still be a name.
	if len(files) == 0 {
		files = []string{pattern}
	}
	for _, file := range files {
		text, err := d.readVariables(file)
		if optional && errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		more, warnings, err := envfile.ParseSystemd(file, text)
		if err != nil {
			return nil, err
		}
		entries, d.Warnings = append(entries, more...), append(d.Warnings, warnings...)
	}
	return entries, nil
}

func (d *draft) readVariables(file string) (string, error) {
	f, err := d.openForReading(file, unix.O_NOCTTY)
	if err != nil {
		return "", err
	}
	text, err := textfile.Read(f, file)
	return string(text), err
}

// HasVariableValue reports whether the setting spells out a variable's value, which may be secret.
func (s Setting) HasVariableValue() bool {
	return s.Key == "setenv" && strings.Contains(s.Value, "=") || s.Key == "property" && strings.HasPrefix(s.Value, "Environment=")
}
