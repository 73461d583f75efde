package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cgrun/cgrun/internal/config/textfile"
	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/run/sidecar"
	"github.com/cgrun/cgrun/pkg/runner"
)

// addSidecar takes one of these, of which a profile's [sidecar.NAME] table gives the last:
//
//	["ARG", ...]     a sidecar without a name
//	COMMAND          one that is named after its program
//	NAME=COMMAND
//	NAME.KEY=VALUE
func (d *draft) addSidecar(value string) error {
	if strings.HasPrefix(strings.TrimSpace(value), "[") {
		args, err := parseArgv(value)
		if err == nil {
			d.Spec.Sidecars = append(d.Spec.Sidecars, runner.Command{Args: args})
		}
		return err
	}
	target, setting, assigns := strings.Cut(value, "=")
	if !assigns || strings.ContainsAny(target, " \t/") {
		return d.addSidecarNamedAfterProgram(value)
	}
	name, key, hasKey := strings.Cut(target, ".")
	if !sidecar.IsName(name) {
		return fmt.Errorf("%.40q is not a sidecar's name, which has lower-case letters, digits, - and _; to set a variable, write NAME='VARIABLE=VALUE COMMAND'", name)
	}
	if !hasKey {
		key = "command"
	}
	if err := setSidecarKey(d.sidecarNamed(name), key, setting); err != nil {
		return fmt.Errorf("%s: %w", target, err)
	}
	return nil
}

func (d *draft) addSidecarNamedAfterProgram(line string) error {
	words := strings.Fields(line)
	if len(words) == 0 {
		return errors.New("a sidecar needs a command")
	}
	name, _, _ := strings.Cut(filepath.Base(words[0]), ".")
	if !sidecar.IsName(name) {
		return fmt.Errorf("%.60q needs a name, as in NAME=COMMAND", line)
	}
	s := d.sidecarNamed(name)
	if len(s.Args) > 0 {
		return fmt.Errorf("there is a sidecar called %s already; give %.60q a name, as in NAME=COMMAND", name, line)
	}
	return setSidecarKey(s, "command", line)
}

// sidecarNamed adds the sidecar if it is new.
func (d *draft) sidecarNamed(name string) *runner.Sidecar {
	i, known := d.sidecarAt[name]
	if !known {
		if d.sidecarAt == nil {
			d.sidecarAt = map[string]int{}
		}
		i = len(d.Spec.NamedSidecars)
		d.sidecarAt[name], d.Spec.NamedSidecars = i, append(d.Spec.NamedSidecars, runner.Sidecar{Name: name})
	}
	return &d.Spec.NamedSidecars[i]
}

func setSidecarKey(s *runner.Sidecar, key, value string) (err error) {
	switch variable, isVariable := strings.CutPrefix(key, "env."); {
	case isVariable:
		s.Env = append(s.Env, variable+"="+value)
	case key == "command":
		s.Args, err = parseCommandLine(value)
	case key == "required":
		s.Required, err = parseSwitch(value)
	case key == "signal":
		s.StopSignal, err = units.ParseSignal(value)
	case key == "ready-line":
		s.ReadyLine = value
	case key == "ready-port":
		var port int64
		port, err = parseInt(value, 1, 65535)
		s.ReadyPort = int(port)
	case key == "ready-command":
		s.ReadyCommand, err = parseCommandLine(value)
	case key == "ready-timeout":
		if s.ReadyTimeout, err = units.ParseDuration(value); err == nil && s.ReadyTimeout == 0 {
			err = errors.New("the wait needs a limit")
		}
	default:
		err = OneOf(key, "command", "ready-port", "ready-line", "ready-command", "ready-timeout", "required", "signal", "env.NAME")
	}
	return err
}

// parseCommandLine takes a line for the shell, or a JSON array. A line that begins with the
// shell's "[" has a blank after it.
func parseCommandLine(value string) ([]string, error) {
	switch line := strings.TrimSpace(value); {
	case line == "":
		return nil, errors.New("the command is empty")
	case strings.HasPrefix(line, "[") && (!strings.HasPrefix(line, "[ ") || strings.Contains(line, `",`) && strings.HasSuffix(line, "]")):
		return parseArgv(line)
	}
	return []string{"/bin/sh", "-c", value}, nil
}

func parseArgv(value string) (args []string, err error) {
	const notArray = `%#.200q is not a JSON array of one or more strings, such as ["redis-server", "--port", "7000"]`
	var words []*string
	if err := textfile.DecodeJSON([]byte(value), &words, textfile.RefuseUnknown); err != nil {
		return nil, fmt.Errorf(notArray+" (%w)", value, err)
	}
	// Decoding into strings would have turned a null into "". A byte that is not
	// UTF-8 has become U+FFFD.
	if len(words) == 0 || slices.Contains(words, nil) || !utf8.ValidString(value) {
		return nil, fmt.Errorf(notArray, value)
	}
	for _, word := range words {
		args = append(args, *word)
	}
	return args, nil
}
