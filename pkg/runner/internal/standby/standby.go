// Package standby covers for a controller that is lost while there is no
// supervisor to do so: after it has made a cgroup and before it has briefed the
// supervisor, or after it has let the supervisor go and before it has removed
// the scope and stored the report.
//
// A standby is this executable again, stopped before its runtime has started, so
// it costs an exec and next to no memory. The kernel continues it when its
// parent dies. That signal follows a thread and may come early, so it is only an
// alarm clock: what the standby acts on is the end of a pipe, its lifeline,
// which the controller and the supervisor hold.
package standby

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/pidfd"
	"github.com/cgrun/cgrun/internal/reexec"
	"github.com/cgrun/cgrun/internal/wire"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner/internal/protocol"
	"github.com/cgrun/cgrun/pkg/runner/internal/record"
)

// Role is a standby's argv[0]. The run's id and the scope's directory follow.
const Role = "cgrun-standby"

// A standby's descriptors.
const (
	lifelineFD = 3 + iota
	ordersFD
	reportFD
)

// An order is a report to store.
type order struct {
	Report      report.Report
	Destination protocol.Destination
}

// Standby is the controller's hold on one. Its methods accept nil.
type Standby struct {
	process *pidfd.Handle
	pid     int
	// orders is a file in memory, so that writing needs no reader.
	lifeline, orders *os.File
}

// Start starts a standby for the report's destination, and for the scope that is
// about to be made at the directory scopeDir, unless that is "".
func Start(id, scopeDir string, destination record.Destination) (*Standby, error) {
	s := &Standby{}
	if err := s.start(id, scopeDir, destination.Rewritable()); err != nil {
		s.close()
		return nil, fmt.Errorf("cannot start the standby: %w", err)
	}
	return s, nil
}

func (s *Standby) start(id, scopeDir string, destination record.Destination) (err error) {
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
	sent := destination.Export(&kept)
	files := []*os.File{nil, watched, s.orders, kept.Take(sent.File)}
	s.pid, s.process, err = reexec.Start([]string{Role, id, scopeDir}, files, syscall.SysProcAttr{Pdeathsig: unix.SIGCONT})
	if err == nil && !execClearsAlarm() {
		_ = s.process.Signal(unix.SIGSTOP)
	}
	return err
}

// execClearsAlarm reports whether this executable gains privilege when it is
// run, as one with file capabilities does. Its parent-death signal is then lost.
func execClearsAlarm() bool {
	const atSecure = 23
	vector, err := unix.Auxv()
	return err != nil || !slices.Contains(vector, [2]uintptr{atSecure, 0})
}

// PID is the standby's number, or 0.
func (s *Standby) PID() int {
	if s == nil {
		return 0
	}
	return s.pid
}

// Lifeline is for the supervisor to hold too, so that a standby acts after it.
func (s *Standby) Lifeline() *os.File {
	if s == nil {
		return nil
	}
	return s.lifeline
}

// Leave gives the standby a report to store, in place of any earlier one. If it
// fails, a controller that lives has lost nothing.
func (s *Standby) Leave(r *report.Report, destination record.Destination) {
	if s == nil {
		return
	}
	destination = destination.Rewritable()
	if data, err := wire.Encode(order{*r, destination.Export(new(protocol.Files))}); err == nil {
		_, _ = s.orders.Write(data)
	}
}

// Dismiss kills and reaps the standby, which takes until ctx ends at most.
func (s *Standby) Dismiss(ctx context.Context) {
	if s == nil {
		return
	}
	if err := errors.Join(s.process.Signal(unix.SIGKILL), s.process.Wait(ctx)); err == nil {
		_, _, _ = s.process.Reap()
	}
	s.close()
}

func (s *Standby) close() {
	_, _ = s.lifeline.Close(), s.orders.Close()
	if s.process != nil {
		_ = s.process.Close()
	}
}
