// Package sidecar runs the named sidecars of a run, such as a database beside its tests. It is
// part of the controller.
//
// Each is a detached step, so it has a cgroup, a group, a subreaper and a log of its own. A [Set]
// starts them in order, each once the one before is ready, and stops them in reverse order.
package sidecar

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/run/step"
	"github.com/cgrun/cgrun/pkg/report"
)

// maxLine bounds the text that a sidecar is to print when it is ready.
const maxLine = 1024

// Spec is a runner.Sidecar with its defaults filled in. The fields are documented there.
type Spec struct {
	Name         string
	Args, Env    []string
	Dir          string
	StopSignal   syscall.Signal
	Required     bool
	ReadyPort    int
	ReadyLine    string
	ReadyCommand []string
	ReadyTimeout time.Duration
}

var namePattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-z][a-z0-9_-]{0,31}$`) })

// IsName reports whether name can be a sidecar's.
func IsName(name string) bool { return namePattern().MatchString(name) }

// Validate refuses sidecars that are wrong on any host.
func Validate(specs []Spec) error {
	for i, s := range specs {
		invalid := func(problem string) error {
			return fault.Invalid(fault.NamedSidecars, "the sidecar %.40q %s", s.Name, problem)
		}
		switch {
		case !IsName(s.Name):
			return invalid("needs a name of up to 32 lower-case letters, digits, - and _, beginning with a letter")
		case slices.ContainsFunc(specs[:i], func(other Spec) bool { return other.Name == s.Name }):
			return invalid("has the name of an earlier one")
		case len(s.Args) == 0:
			return invalid("has no command to run")
		case s.ReadyPort < 0 || s.ReadyPort > 65535:
			return invalid("is to be ready on a port that is not from 1 to 65535")
		case len(s.ReadyLine) > maxLine || strings.ContainsAny(s.ReadyLine, "\r\n"):
			return invalid("is to be ready at a text that is not one line of up to 1 KiB")
		case s.ReadyTimeout <= 0 || s.ReadyTimeout > 24*time.Hour:
			return invalid("needs a time to get ready in, of at most a day")
		}
		if err := new(s.asStep()).Validate(); err != nil {
			return invalid("cannot start: " + err.Error())
		}
	}
	return nil
}

// asStep returns a step that reads /dev/null, with the sidecar's command.
func (s *Spec) asStep() step.Spec {
	return step.Spec{Args: s.Args, Env: s.Env, Dir: s.Dir, FDs: []int{0}, StopSignal: s.StopSignal, Labels: map[string]string{"sidecar": s.Name}}
}

// Describe returns the sidecar's entry in a report, before it starts.
func (s *Spec) Describe() report.Sidecar {
	return report.Sidecar{Name: s.Name, Command: append([]string{}, s.Args...), Required: s.Required}
}

// Programs returns the programs that a sandbox must show. Of a command line that is given to a
// shell, that is the first word.
func (s *Spec) Programs() (programs []string) {
	for _, args := range [][]string{s.Args, s.ReadyCommand} {
		if len(args) == 3 && args[1] == "-c" {
			words := strings.Fields(strings.TrimPrefix(args[2], "exec "))
			programs = append(programs, words[:min(len(words), 1)]...)
		}
		programs = append(programs, args[:min(len(args), 1)]...)
	}
	return programs
}

// LongestWait is how long it can take until all are ready, or one has failed.
func LongestWait(specs []Spec) (wait time.Duration) {
	for _, s := range specs {
		wait += s.ReadyTimeout + step.StartTime
	}
	return wait
}
