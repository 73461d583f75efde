package runner

import (
	"cmp"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/run/sidecar"
)

// DefaultReadyTimeout is the time that a Sidecar has to get ready, where it leaves that zero.
const DefaultReadyTimeout = time.Minute

// A Sidecar is a service that the main command relies on, such as a database. It runs as a step,
// with its output in that step's log, and must stay in the foreground: it has ended when its
// first process has.
//
// It is ready when each of ReadyLine, ReadyPort and ReadyCommand that is set has passed. If it
// is not in time, or ends first, the main command never starts and the error is ErrSidecarFailed.
type Sidecar struct {
	// Name has up to 32 lower-case letters, digits, - and _, and begins with a letter.
	Name string
	// Args is the exact argv.
	Args []string
	// Env, a list of NAME=VALUE, goes on top of the main command's.
	Env []string
	// Dir is the working directory. One that is empty or relative starts from the main command's.
	Dir string
	// StopSignal is TERM if zero.
	StopSignal syscall.Signal
	// Required ends the run, with ErrSidecarFailed, if the sidecar ends before the main command.
	Required bool

	// ReadyLine is a text that it prints when it is ready.
	ReadyLine string
	// ReadyPort is a TCP port that it listens on. A server that had the port before does not count.
	ReadyPort int
	// ReadyCommand is run again and again, with the sidecar's Env and Dir, until it exits with 0.
	ReadyCommand []string
	// ReadyTimeout is DefaultReadyTimeout if zero, and at most a day. The wait also counts
	// against the run's Timeout.
	ReadyTimeout time.Duration
}

func (s Sidecar) forController() sidecar.Spec {
	return sidecar.Spec{
		Name: s.Name, Args: s.Args, Env: s.Env, Dir: s.Dir, StopSignal: cmp.Or(s.StopSignal, syscall.SIGTERM), Required: s.Required,
		ReadyLine: s.ReadyLine, ReadyPort: s.ReadyPort, ReadyCommand: s.ReadyCommand, ReadyTimeout: cmp.Or(s.ReadyTimeout, DefaultReadyTimeout),
	}
}
