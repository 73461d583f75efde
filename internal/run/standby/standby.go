// Package standby covers for a controller that is lost while there is no
// supervisor to do so: before it has briefed one, or after it has let it go and
// before it has removed the scope and stored the report.
//
// A standby is this executable again. It waits for the end of a pipe, its
// lifeline, which the controller and the supervisor hold, and then carries out
// the last Order that the controller left in a file in memory.
package standby

import (
	"context"
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/internal/linux/reexec"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/run/record"
	"github.com/cgrun/cgrun/internal/sandbox"
	"github.com/cgrun/cgrun/internal/wire"
	"github.com/cgrun/cgrun/pkg/report"
)

// Role is a standby's argv[0]. The run's id and the scope's directory follow.
const Role = "cgrun-standby"

// A standby's descriptors.
const (
	lifelineFD = 3 + iota
	ordersFD
	reportFD
)

// An Order says what to store. The zero value is nothing.
type Order struct {
	Report *report.Report
	// Sandbox is set if its protected paths have yet to be compared.
	Sandbox *sandbox.Plan
	// KeepScratch is for a verdict that is not final.
	KeepScratch bool
}

// entry is one Order in the file, with all that is known by then.
type entry struct {
	Order       Order
	Destination *protocol.Destination
	// Scope is the inode of the scope's directory, once that is made.
	Scope uint64
}

// Standby is the controller's hold on one. Its methods accept nil.
type Standby struct {
	process          *pidfd.Handle
	pid              int
	lifeline, orders *os.File
	last             entry
}

// Options describe a standby.
type Options struct {
	ID string
	// ScopeDir is where a scope is about to be made, or "".
	ScopeDir string
	// File is the report's, if it can be rewritten.
	File *record.File
	// Dormant stops the standby at once, so that it costs an exec and next to no
	// memory, until the kernel continues it at its parent's death. It is stopped
	// at any point of its start, with the descriptors that it inherited, and only a
	// parent that keeps its user can continue it. So this is for a program whose
	// whole life is known.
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
	var kept protocol.Files
	sent := (&record.Destination{File: o.File}).Export(&kept)
	// The signal follows a thread, so it may come early, which does no harm.
	s.pid, s.process, err = reexec.Start([]string{Role, o.ID, o.ScopeDir},
		[]*os.File{nil, watched, s.orders, kept.Take(sent.File)}, syscall.SysProcAttr{Pdeathsig: unix.SIGCONT})
	if err == nil && o.Dormant && !gainsPrivilege() {
		_ = s.process.Signal(unix.SIGSTOP)
	}
	return err
}

// gainsPrivilege reports whether this executable does when it is run, as one with
// file capabilities does. The exec then clears its parent-death signal.
func gainsPrivilege() bool {
	const atSecure = 23
	vector, err := unix.Auxv()
	return err != nil || !slices.Contains(vector, [2]uintptr{atSecure, 0})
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

// Leave replaces the standby's order. If that fails, a controller that lives has
// lost nothing.
func (s *Standby) Leave(order Order, destination record.Destination) {
	if s != nil {
		s.last.Order, s.last.Destination = order, new(destination.Export(new(protocol.Files)))
		s.write()
	}
}

func (s *Standby) write() {
	if data, err := wire.Encode(s.last); err == nil {
		_, _ = s.orders.Write(data)
	}
}

// Kill has the standby die while the caller goes on. Dismiss must still follow.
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
