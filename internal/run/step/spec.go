// Package step runs further commands in a live run. It is part of the controller.
//
// A step has all three layers of evidence to itself: a process group, a subreaper and a
// cgroup. The controller makes the cgroup, has the run's spawner fork the subreaper and
// the gate, takes their pidfds, and later tears the step down with the one teardown. So a
// step's timeout, ceilings and leftovers never touch another step or the main command.
//
// A [Table] holds a run's steps. For each one, call [Table.Prepare], [Step.Run] and
// [Step.Finish]. The step's streams are its client's business, unless it is detached.
package step

import (
	"os"
	"strings"
	"syscall"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// MaxFiles bounds the descriptors of one step.
const MaxFiles = 64

// Spec is what a client asks for. It holds only values: the controller looks up no path
// and no variable on a client's behalf.
type Spec struct {
	Args []string
	// Env, a list of NAME=VALUE, goes on top of the run's environment, or with OnlyEnv
	// in its place.
	Env     []string
	OnlyEnv bool
	// Dir is the working directory. One that is relative starts from the run's.
	Dir string
	// FDs are the numbers of the command's descriptors. The request has a file for
	// each, and then with Terminal the controlling terminal.
	FDs      []int
	Terminal bool

	// Time has no OuterTimeout, which is the client's to keep, and so is IdleTimeout
	// unless the step is detached.
	Time       budget.Limits
	StopSignal syscall.Signal
	WaitAll    bool
	FailOnLeak bool
	// KeepLeftovers reports the leader's end at once, and lets the rest live on.
	KeepLeftovers bool
	// Detach sends the output to a log, and keeps the step alive without its client.
	Detach bool

	Limits scope.Limits
	Labels map[string]string
}

// Validate refuses a spec that is wrong in any run. It trusts nothing in it.
func (s *Spec) Validate() error {
	t := s.Time
	switch {
	case len(s.Args) == 0:
		return fault.Invalid(fault.Command, "no command to run")
	case len(s.FDs) > MaxFiles:
		return fault.Invalid(fault.Files, "%d descriptors are more than a step's limit of %d", len(s.FDs), MaxFiles)
	case s.StopSignal < 1 || s.StopSignal > 64:
		return fault.Invalid(fault.StopSignal, "there is no signal %d", s.StopSignal)
	case min(t.Timeout, t.IdleTimeout, t.CPUTime, t.ExitGrace, t.Grace, t.KillWait) < 0,
		max(t.Timeout, t.IdleTimeout, t.CPUTime, t.ExitGrace, t.Grace, t.KillWait) > units.Forever:
		return fault.Invalid(fault.Timeout, "a time limit or a wait is out of range")
	case s.KeepLeftovers && s.WaitAll:
		return fault.Invalid(fault.KeepLeftovers, "%s returns before the leftovers end, and %s waits for them; use one", fault.KeepLeftovers, fault.WaitAll)
	case s.KeepLeftovers && s.FailOnLeak:
		return fault.Invalid(fault.KeepLeftovers, "%s lets leftovers live, and %s fails because of them; use one", fault.KeepLeftovers, fault.FailOnLeak)
	case s.Detach && s.Terminal:
		return fault.Invalid(fault.Terminal, "a detached step cannot have a terminal")
	}
	for _, entry := range s.Env {
		if name, _, hasValue := strings.Cut(entry, "="); name == "" || !hasValue {
			return fault.Invalid(fault.Env, "the variable %.40q is not NAME=VALUE", name)
		}
	}
	return ValidateLabels(s.Labels)
}

// ValidateLabels holds a run's or a step's labels to their limits.
func ValidateLabels(labels map[string]string) error {
	const maxLabels, maxLabelBytes = 64, 1024
	if len(labels) > maxLabels {
		return fault.Invalid(fault.Labels, "%d labels are more than the limit of %d", len(labels), maxLabels)
	}
	for key, value := range labels {
		if key == "" || len(key)+len(value) > maxLabelBytes {
			return fault.Invalid(fault.Labels, "the label %.40q needs a name, and at most %d bytes in all", key+"="+value, maxLabelBytes)
		}
	}
	return nil
}

// sortFiles matches a request's files with the spec.
func (s *Spec) sortFiles(files []*os.File, sandboxed bool) (byNumber map[int]*os.File, terminal *os.File, err error) {
	if s.Terminal && len(files) > 0 {
		files, terminal = files[:len(files)-1], files[len(files)-1]
	}
	if len(files) != len(s.FDs) || s.Terminal && terminal == nil {
		return nil, nil, fault.Invalid(fault.Files, "the request has %d files for %d descriptors", len(files), len(s.FDs))
	}
	byNumber = make(map[int]*os.File, len(files)+2)
	for i, fd := range s.FDs {
		byNumber[fd] = files[i]
		if !sandboxed {
			continue
		}
		if info, err := files[i].Stat(); err == nil && info.IsDir() {
			return nil, nil, fault.New(report.CodeUnsafe, fault.Files, "a descriptor is a directory, from which the sandbox could reach every file of the host", "")
		}
	}
	return byNumber, terminal, nil
}

// Conclusion is what a client adds to a step's report, from the streams that it carried.
type Conclusion struct {
	Outcome          report.Outcome
	Error            *report.Error
	CaptureAbandoned bool
}
