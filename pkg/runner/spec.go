package runner

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/pkg/bwrap"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// The teardown's waits, where a Spec leaves them zero.
const (
	DefaultExitGrace = 2 * time.Second
	DefaultGrace     = 5 * time.Second
	DefaultKillWait  = 5 * time.Second
	// NoWait, or any negative duration, turns one of them off.
	NoWait time.Duration = -1
)

const (
	maxSidecars   = 64
	maxLabels     = 64
	maxLabelBytes = 1024
	idAlphabet    = "0123456789abcdefghjkmnpqrstvwxyz"
)

// Command is the leader of one process group.
type Command struct {
	// Args is the exact argv. Args[0] is looked for in the PATH of Env.
	Args []string
	// Env is the exact environment. Nil is the caller's, or for a sidecar the
	// main command's. The run adds CGRUN_ID, CGRUN_SCRATCH and INVOCATION_ID.
	Env []string
	// Dir is the working directory. Empty is the caller's, or for a sidecar
	// the main command's.
	Dir string
	Streams
	// Files are further descriptors, by number from 3 up. They stay the
	// caller's, who may close them once Start has returned.
	Files map[int]*os.File
}

// Spec describes a run. Only Args is required.
type Spec struct {
	Command
	// Sidecars, at most 64, start before the main command and are stopped when
	// it ends. They share its deadline, limits and scratch directory.
	Sidecars []Command
	Output

	// Timeout ends the run this long after the command is released.
	// IdleTimeout ends it after this long without output, and CPUTime once its
	// processes have used this much between them. Zero is no limit.
	Timeout, IdleTimeout, CPUTime time.Duration
	// OuterTimeout is when the run returns, counted from Start, even if the
	// supervisor hangs. Zero is Timeout plus the three waits plus 2 s.
	OuterTimeout time.Duration
	// ExitGrace is the time that leftovers have to leave by themselves, Grace
	// the time from StopSignal to KILL, and KillWait the time for KILL to take
	// effect. Zero is the default; see NoWait.
	ExitGrace, Grace, KillWait time.Duration
	// StopSignal is TERM if zero. With Scope.SendSIGHUP, HUP follows it.
	StopSignal syscall.Signal
	// WaitAll ends the run when its last process does, not its leader.
	WaitAll bool

	// Scope is the run's placement and limits. The run sets its ID, RuntimeMax
	// and StopTimeout.
	Scope scope.Options
	// AllowMissing waives layers of evidence, but only those the host lacks.
	AllowMissing Layers
	// Sandbox, if set, confines all of the run's commands together. A nil Env
	// then has only bwrap.HarmlessVariables.
	Sandbox *bwrap.Policy
	// User, if set, is who the commands run as. It needs root.
	User *User
	// Nice, if set, is the commands' absolute nice value.
	Nice *int
	// Scratch makes a directory, named in CGRUN_SCRATCH, that is removed only
	// after a clean verdict.
	Scratch bool
	// Subreaper is for a program that exists for this one run, as the cgrun
	// command does. While the run lasts, it adopts and reaps every orphan, so
	// it can be a container's PID 1. If the supervisor is lost, it also kills
	// them, provided that they can only be the run's. It must start no other
	// process meanwhile, keep its user, and take no lock in an initialiser. It gains a few idle threads, so that with a GOMAXPROCS
	// of 1 it outlives a command that uses up a limit on processes.
	Subreaper bool
	// Sampler, if set, reports usage while the run lasts.
	Sampler *Sampler

	// ID is from NewID if empty: at most 32 lower-case letters and digits.
	ID string
	// Labels, at most 64 of 1 KiB each, are for finding the run again. Every
	// user of the host can read them while it lasts.
	Labels map[string]string
	// Detached tells operators that no one is waiting for the run.
	Detached bool
	// ReportFile, if set, gets the report as JSON, even if the caller is killed.
	ReportFile string
	// History, if set, gets a record of the run.
	History *report.History
	// FieldNames is for a program whose users never see a Spec. Messages mention
	// a field as in "add Spec.Sandbox.ReadOnly=/opt". With an entry such as
	// "Sandbox.ReadOnly": "--ro", the report says "add --ro /opt" instead.
	FieldNames map[string]string
}

// Layers names the layers of evidence that a host may lack.
type Layers struct{ Groups, Cgroup bool }

// NewID returns a random id for a run.
func NewID() string {
	id := make([]byte, 8)
	for i := range id {
		id[i] = idAlphabet[rand.N(len(idAlphabet))]
	}
	return string(id)
}

// commands returns the main command and then the sidecars.
func (s *Spec) commands() []*Command {
	all := []*Command{&s.Command}
	for i := range s.Sidecars {
		all = append(all, &s.Sidecars[i])
	}
	return all
}

// withDefaults returns a copy in which every duration is what it says, and
// small enough to add up.
func (s *Spec) withDefaults() *Spec {
	spec := *s
	spec.Sidecars = slices.Clone(s.Sidecars)
	if spec.ID == "" {
		spec.ID = NewID()
	}
	wait := func(d, byDefault time.Duration) time.Duration {
		return min(max(cmp.Or(d, byDefault), 0), units.Forever)
	}
	spec.ExitGrace = wait(s.ExitGrace, DefaultExitGrace)
	spec.Grace = wait(s.Grace, DefaultGrace)
	spec.KillWait = wait(s.KillWait, DefaultKillWait)
	for _, limit := range []*time.Duration{&spec.Timeout, &spec.IdleTimeout, &spec.CPUTime, &spec.OuterTimeout} {
		*limit = min(*limit, units.Forever)
	}
	spec.StopSignal = cmp.Or(s.StopSignal, syscall.SIGTERM)
	return &spec
}

func (s *Spec) check() error {
	for _, command := range s.commands() {
		if err := command.check(); err != nil {
			return err
		}
	}
	for key, value := range s.Labels {
		if key == "" || len(key)+len(value) > maxLabelBytes {
			return fmt.Errorf("the label %.40q needs a name, and at most %d bytes in all", key+"="+value, maxLabelBytes)
		}
	}
	switch shortest := min(s.Timeout, s.IdleTimeout, s.CPUTime, s.OuterTimeout); {
	case shortest < 0:
		return fmt.Errorf("the time limit %v is negative", shortest)
	case s.OuterTimeout > 0 && s.OuterTimeout <= s.Timeout:
		return fmt.Errorf("the outer timeout %s must be longer than the timeout %s",
			units.FormatDuration(s.OuterTimeout), units.FormatDuration(s.Timeout))
	case s.StopSignal < 1 || s.StopSignal > 64:
		return fmt.Errorf("there is no signal %d", s.StopSignal)
	case s.Nice != nil && (*s.Nice < -20 || *s.Nice > 19):
		return fmt.Errorf("the nice value %d is not between -20 and 19", *s.Nice)
	case len(s.Sidecars) > maxSidecars:
		return fmt.Errorf("%d sidecars are more than the limit of %d", len(s.Sidecars), maxSidecars)
	case len(s.Labels) > maxLabels:
		return fmt.Errorf("%d labels are more than the limit of %d", len(s.Labels), maxLabels)
	case len(s.ID) > 32 || strings.Trim(s.ID, idAlphabet+"ilou") != "":
		return fmt.Errorf("the id %.40q is not up to 32 lower-case letters and digits", s.ID)
	case s.Sampler != nil && (s.Sampler.Interval <= 0 || s.Sampler.Func == nil):
		return errors.New("a sampler needs an interval and a function")
	}
	return cmp.Or(s.checkStreams(), s.User.check())
}

func (c *Command) check() error {
	if len(c.Args) == 0 {
		return errors.New("no command to run")
	}
	for fd, file := range c.Files {
		if fd < 3 || file == nil {
			return fmt.Errorf("the further descriptor %d must be a file, with a number from 3 up", fd)
		}
	}
	return nil
}
