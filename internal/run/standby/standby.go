// Package standby is the process that finishes the work of a controller which is lost
// while there is no supervisor to do so. That is before a supervisor has its plan, and
// from its exit until the scope is removed and the report is stored.
//
// A standby is this executable again. It reads a pipe, its lifeline, whose other end the
// controller and the supervisor hold. When both are gone, it carries out the last order
// that the controller left in a file in memory.
package standby

import (
	"context"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/internal/linux/reexec"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/run/record"
	"github.com/cgrun/cgrun/internal/state/history"
	"github.com/cgrun/cgrun/internal/wire"
	"github.com/cgrun/cgrun/pkg/report"
)

// Role is a standby's argv[0]. The run's id and the scope's directory follow.
const Role = "cgrun-standby"

// A standby's descriptors.
const (
	lifelineFD = 3 + iota
	ordersFD
	// destinationFD is the first of the destination's files, which are at most destinationFDs.
	destinationFD
	destinationFDs = 3
)

// maxText bounds the captured output that an order holds, since it is a copy in memory.
const maxText = 1 << 20

// order is all that the standby needs to know. Each one replaces the one before.
type order struct {
	// Destination is nil if the standby is to store no report.
	Destination *protocol.Destination
	// Observations has no Report while the supervisor answers for the run.
	Observations record.Observations
	// Scope is the inode of the scope's directory, once that is made.
	Scope uint64
}

// Standby is the controller's handle on a standby. Its methods accept nil.
type Standby struct {
	process          *pidfd.Handle
	pid              int
	lifeline, orders *os.File
	last             order
}

// Options describe a standby.
type Options struct {
	ID string
	// ScopeDir is where a scope is about to be made, or "".
	ScopeDir string
	// Destination is where the report goes. It must not change afterwards.
	Destination *record.Destination
	// Dormant suspends the standby as soon as it exists, so that it takes almost no
	// time or memory. The kernel resumes it when its parent dies. That works only if
	// the parent keeps its user, and the standby may be suspended while it holds a lock
	// that an initialiser took. So it is only for a program that exists for one run.
	Dormant bool
}

// Start starts a standby.
func Start(o Options) (*Standby, error) {
	s := &Standby{}
	if err := s.start(o); err != nil {
		s.close()
		return nil, fmt.Errorf("cannot start the standby: %w", err)
	}
	return s, nil
}

func (s *Standby) start(o Options) (err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return os.NewSyscallError("pipe2", err)
	}
	s.lifeline = os.NewFile(uintptr(ends[1]), "lifeline")
	watched := os.NewFile(uintptr(ends[0]), "lifeline")
	defer watched.Close()
	if s.orders, err = reexec.MemoryFile("orders"); err != nil {
		return err
	}
	var files protocol.Files
	if o.Destination.NeedsStandby() {
		part, err := o.Destination.ForStandby()
		if err != nil {
			return err
		}
		s.last.Destination = new(part.Export(&files))
	}
	// The kernel sends Pdeathsig when the calling thread ends, which may be before the
	// process does. The standby then merely starts to wait for its lifeline.
	s.pid, s.process, err = reexec.Start([]string{Role, o.ID, o.ScopeDir}, "/",
		append([]*os.File{nil, watched, s.orders}, files...), syscall.SysProcAttr{Pdeathsig: unix.SIGCONT})
	// An exec that gains privileges, as by file capabilities, clears Pdeathsig.
	if err == nil && o.Dormant && !reexec.GainedPrivileges() {
		_ = s.process.Signal(unix.SIGSTOP)
	}
	return err
}

// PID is the standby's number.
func (s *Standby) PID() int { return s.pid }

// Lifeline is for the supervisor to hold too, so that a standby acts after it.
func (s *Standby) Lifeline() *os.File {
	if s == nil {
		return nil
	}
	return s.lifeline
}

// Identify tells the standby which directory is the scope, since its name may be
// another's by the time that the standby looks.
func (s *Standby) Identify(scopeDir *os.File) {
	var stat unix.Stat_t
	if s != nil && unix.Fstat(int(scopeDir.Fd()), &stat) == nil {
		s.last.Scope = stat.Ino
		s.write()
	}
}

// Leave says what the standby is to store, should this process die now. If that fails,
// a controller that lives has lost nothing.
func (s *Standby) Leave(o record.Observations) {
	if s == nil || s.last.Destination == nil {
		return
	}
	if o.Report != nil && textBytes(o.Report) > maxText {
		o.Report, o.Delivered = history.WithoutText(*o.Report), false
	}
	s.last.Observations = o
	s.write()
}

func textBytes(r *report.Report) int {
	size := len(r.Stdout.String()) + len(r.Stderr.String())
	for _, sidecar := range r.Sidecars {
		size += len(sidecar.Stdout.String()) + len(sidecar.Stderr.String())
	}
	return size
}

func (s *Standby) write() {
	if data, err := wire.Encode(s.last); err == nil {
		_, _ = s.orders.Write(data)
	}
}

// Kill sends the standby SIGKILL, and does not wait. Dismiss must still follow.
func (s *Standby) Kill() {
	if s != nil {
		_ = s.process.Signal(unix.SIGKILL)
	}
}

// Dismiss kills and reaps the standby, which takes until ctx ends at most.
func (s *Standby) Dismiss(ctx context.Context) {
	if s == nil {
		return
	}
	s.Kill()
	_ = s.process.Wait(ctx)
	s.close()
}

func (s *Standby) close() {
	_, _ = s.lifeline.Close(), s.orders.Close()
	if s.process != nil {
		s.process.Discard()
	}
}
