package controller

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/linux/account"
	"github.com/cgrun/cgrun/internal/linux/environ"
	"github.com/cgrun/cgrun/internal/linux/inherit"
	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/internal/run/record"
	"github.com/cgrun/cgrun/internal/run/sidecar"
	"github.com/cgrun/cgrun/internal/run/stdio"
	"github.com/cgrun/cgrun/internal/run/step"
	"github.com/cgrun/cgrun/internal/sandbox"
	"github.com/cgrun/cgrun/internal/text"
	"github.com/cgrun/cgrun/pkg/bwrap"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

const (
	maxSidecars = 64
	maxIDLength = 32
)

// Spec is a runner.Spec with its defaults filled in, and its fields grouped by the
// part that reads them. They are documented there.
type Spec struct {
	ID string
	// Commands begins with the main command. The rest are sidecars without a name.
	Commands      []Command
	NamedSidecars []sidecar.Spec
	Streams       stdio.Options
	// Open means that the run has no command of its own, and is there for its steps.
	Open bool

	Time       budget.Limits
	StopSignal syscall.Signal
	WaitAll    bool
	FailOnLeak bool

	Scope                        scope.Options
	AllowNoGroups, AllowNoCgroup bool
	AllowSteps                   bool
	StepsProgram                 string
	Sandbox                      *bwrap.Policy
	User                         *account.User
	Nice                         *int
	Inherited                    inherit.Settings
	Scratch, Subreaper           bool
	Snapshot                     bool
	Sampler                      *Sampler

	Labels     map[string]string
	Detached   bool
	ReportFile string
	History    *report.History
	Names      fault.Names

	// opener, if set, opens ReportFile.
	opener record.Opener
}

// Command is the leader of one process group.
type Command struct {
	Args, Env []string
	Dir       string
	// Files are its descriptors from 3 up.
	Files map[int]*os.File
}

func (s *Spec) main() *Command { return &s.Commands[0] }

func (s *Spec) sidecars() []Command { return s.Commands[1:] }

// Validate refuses a spec that is wrong on any host, whatever its main command is.
// It touches no file.
func (s *Spec) Validate() error {
	for _, command := range s.Commands {
		for fd, file := range command.Files {
			if fd < 3 || file == nil {
				return fault.Invalid(fault.Files, "the further descriptor %d must be a file, with a number from 3 up", fd)
			}
		}
	}
	for _, command := range s.sidecars() {
		if len(command.Args) == 0 {
			return fault.Invalid(fault.Sidecars, "a sidecar has no command to run")
		}
	}
	switch sidecars := len(s.sidecars()) + len(s.NamedSidecars); {
	case s.StopSignal < 1 || s.StopSignal > 64:
		return fault.Invalid(fault.StopSignal, "there is no signal %d", s.StopSignal)
	case s.Nice != nil && (*s.Nice < -20 || *s.Nice > 19):
		return fault.Invalid(fault.Nice, "the nice value %d is not between -20 and 19", *s.Nice)
	case sidecars > maxSidecars:
		return fault.Invalid(fault.Sidecars, "%d sidecars are more than the limit of %d", sidecars, maxSidecars)
	case len(s.ID) > maxIDLength || strings.Trim(s.ID, "0123456789abcdefghijklmnopqrstuvwxyz") != "":
		return fault.Invalid(fault.ID, "the id %.40q is not up to %d lower-case letters and digits", s.ID, maxIDLength)
	case s.Sampler != nil && (s.Sampler.Interval <= 0 || s.Sampler.Func == nil):
		return fault.Invalid(fault.Sampler, "a sampler needs an interval and a function")
	}
	if s.Sandbox != nil {
		if err := sandbox.Policy(*s.Sandbox).Validate(); err != nil {
			return err
		}
	}
	return cmp.Or(sidecar.Validate(s.NamedSidecars), step.ValidateLabels(s.Labels), validateTime(s.Time), s.Streams.Validate(), s.User.Validate(), s.Inherited.Validate())
}

func validateTime(t budget.Limits) error {
	const negative = "the time limit %v is negative"
	switch {
	case t.Timeout < 0:
		return fault.Invalid(fault.Timeout, negative, t.Timeout)
	case t.IdleTimeout < 0:
		return fault.Invalid(fault.IdleTimeout, negative, t.IdleTimeout)
	case t.CPUTime < 0:
		return fault.Invalid(fault.CPUTime, negative, t.CPUTime)
	case t.OuterTimeout < 0:
		return fault.Invalid(fault.OuterTimeout, negative, t.OuterTimeout)
	case t.OuterTimeout > 0 && t.OuterTimeout <= t.Timeout:
		return fault.Invalid(fault.OuterTimeout, "the outer timeout %s must be longer than the timeout %s",
			units.FormatDuration(t.OuterTimeout), units.FormatDuration(t.Timeout))
	}
	return nil
}

// completeCommands fills in what the commands inherit, and adds the run's own variables.
func (s *Spec) completeCommands(scratch string) {
	if s.main().Env == nil {
		s.main().Env = environ.Set(os.Environ(), s.User.Environ()...)
	}
	own := []string{"CGRUN_ID=" + s.ID}
	if scratch != "" {
		own = append(own, "CGRUN_SCRATCH="+scratch)
	}
	for i := range s.Commands {
		command := &s.Commands[i]
		if command.Env == nil {
			command.Env = s.main().Env
		}
		command.Dir = cmp.Or(command.Dir, s.main().Dir)
		command.Env = environ.Set(command.Env, own...)
	}
}

// credential is the user to change to, or nil if there is nothing to change.
func (s *Spec) credential() *pidfdgroup.Credential {
	if s.User == nil || os.Geteuid() != 0 {
		return nil
	}
	return &pidfdgroup.Credential{UID: s.User.UID, GID: s.User.GID, Groups: s.User.Groups}
}

func (s *Spec) streamOptions() stdio.Options {
	options := s.Streams
	// The kernel hangs up a leader's group when the leader exits on a pty, which
	// would end the very processes that the run is to wait for.
	if s.Open {
		options.Terminal, options.NoOutput, options.Commands[0] = stdio.TerminalNever, len(s.sidecars()) == 0, stdio.Streams{}
	}
	if s.WaitAll && (options.Terminal == stdio.TerminalAuto || options.Terminal == stdio.TerminalShared) {
		options.Terminal = stdio.TerminalNever
	}
	if user := s.credential(); user != nil {
		options.Owner = &user.UID
	}
	return options
}

func (s *Spec) scopeOptions() scope.Options {
	options := s.Scope
	options.ID = s.ID
	if s.Open && options.Limits.OOM == "" {
		options.Limits.OOM = scope.OOMContinue
	}
	// The description goes to the journal, so it leaves out the arguments, which may be secret.
	switch {
	case options.Description != "":
	case s.Open:
		options.Description = "cgrun open"
	default:
		options.Description = "cgrun " + text.Line(fmt.Sprintf("%.100s", filepath.Base(s.main().Args[0])))
	}
	// systemd's timer is only for a run that has lost both of cgrun's processes. It
	// counts from the start of the scope, so it must allow for the wait at the gate.
	options.StopTimeout = s.Time.StopTime()
	if wall := s.Time.WallTime(); wall > 0 {
		options.RuntimeMax = wall + pidfdgroup.GateTimeout
	}
	return options
}
