// Package stdio connects the standard streams of a run's commands to the caller's
// readers, writers and terminal, using the parts of package capture.
//
// The controller calls [Open] before the launch, and passes [Set.Files] to the
// commands. It calls [Set.Start] at the release, [Set.Finish] once the processes are
// gone, [Set.Report] once the verdict is known, and then [Set.Close].
//
// A reader, writer or hook of the caller's may block for ever. None of them can hold
// up a deadline, and output that is lost because of one is always reported.
package stdio

import (
	"io"
	"os"
	"time"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/pkg/capture"
	"github.com/cgrun/cgrun/pkg/report"
)

// Options say what to connect. The fields mean what those of runner.Output do.
type Options struct {
	// Commands begins with the main command. The rest are sidecars.
	Commands       []Streams
	Capture        int64
	StopOnOverflow bool
	Strict         bool
	Terminal       TerminalMode
	Log            io.Writer
	OnActivity     func()
	OnChunk        func(Chunk)
	// NoOutput gives every command /dev/null to write to, in place of any capture.
	NoOutput bool
	// Owner, if set, is the user who is to own the pipes and the pty, so that a
	// command of that user's can reopen them as /dev/stdout.
	Owner *int
}

// Streams are one command's. Nil output is captured, and nil input is /dev/null.
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// A Chunk is what one read of a command's output gave.
type Chunk struct {
	Command int
	Stderr  bool
	Data    []byte
}

// TerminalMode says when the main command gets a pty.
type TerminalMode int

// The modes, in the order of runner.TerminalMode's.
const (
	TerminalNever TerminalMode = iota
	TerminalAuto
	TerminalAlways
	TerminalShared
)

// Validate refuses options that are wrong on any host.
func (o *Options) Validate() error {
	if o.Capture != 0 {
		if _, err := capture.NewBuffer(o.Capture); err != nil {
			return fault.Tag(report.CodeInvalid, fault.Capture, err)
		}
	}
	if o.Terminal < TerminalNever || o.Terminal > TerminalShared {
		return fault.Invalid(fault.Terminal, "there is no terminal mode %d", o.Terminal)
	}
	for _, streams := range o.Commands {
		if o.Strict && (streams.Stdout != nil || streams.Stderr != nil || o.OnChunk != nil) {
			return fault.Invalid(fault.Strict, "strict output is held until the verdict, so it cannot go to a writer or to OnChunk")
		}
	}
	if o.Strict && o.Log != nil {
		return fault.Invalid(fault.Strict, "%s holds the output back until the verdict, and %s copies it as it comes; use one", fault.Strict, fault.Log)
	}
	return nil
}

// capturesAll reports whether streams that have a writer are captured too.
func (o *Options) capturesAll() bool { return o.Capture > 0 || o.StopOnOverflow }

// separatesAll reports whether every stream must be read, each on a pipe of its own.
func (o *Options) separatesAll() bool { return o.capturesAll() || o.OnChunk != nil }

// Set is the standard streams of all of a run's commands.
type Set struct {
	options  Options
	deadline *budget.Deadline
	stop     *budget.Stop

	null *os.File
	// files are each command's descriptors 0 to 2.
	files   [][3]*os.File
	inputs  []*input
	outputs []*output
	writers []*sharedWriter
	hooks   *hooks
	log     outputLog
	idle    *capture.IdleClock
	// terminal is nil unless the main command has a pty.
	terminal *terminal

	// stopWatchingFreezer is set while the idle clock follows the run's freezer.
	stopWatchingFreezer func()
	startedAt           time.Time
	// finished is closed once Finish has ended every stream.
	finished chan struct{}
	// gaveUpAs is the outcome of a run whose output Finish could not deliver.
	gaveUpAs report.Outcome
}

// Relays reports whether any output passes through this process.
func (s *Set) Relays() bool { return len(s.outputs) > 0 }

// Goroutines is how many of the set's may be in a system call at once.
func (s *Set) Goroutines() int {
	n := len(s.inputs) + len(s.outputs)
	if s.terminal != nil {
		n += 3
	}
	return n
}

// Close releases everything, whether or not the set was started. It accepts nil.
func (s *Set) Close() {
	if s == nil {
		return
	}
	select {
	case <-s.finished:
	default:
		s.finish(time.Now(), time.Now(), time.Now())
	}
	s.hooks.close()
	_ = s.null.Close()
}
