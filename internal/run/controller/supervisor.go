package controller

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/internal/linux/reexec"
	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

var errLostEarly = errors.New("the supervisor was lost before the command started")

// supervisorConn is the controller's hold on its supervisor: the process, and the
// private socket to it.
type supervisorConn struct {
	conn    *fdpass.Conn[protocol.Request, protocol.Event]
	process *pidfd.Handle
	pid     int
	// stderr is a file in memory, so it never blocks the supervisor and never mixes
	// with the command's output.
	stderr *os.File

	// deadline and stop are set by bindTo.
	deadline *budget.Deadline
	stop     *budget.Stop
	// deadlineTimer interrupts a blocked Receive when the outer deadline is near.
	deadlineTimer *time.Timer
}

// spawnSupervisor starts a supervisor, which is born in cgroup if that is set. It
// inherits lifeline, the pipe whose end tells the standby that both parties are gone.
func spawnSupervisor(id string, lifeline *os.File, cgroup *scope.Cgroup) (*supervisorConn, error) {
	conn, peer, err := fdpass.Pair[protocol.Request, protocol.Event]()
	if err != nil {
		return nil, err
	}
	defer peer.Close()
	var attr syscall.SysProcAttr
	if cgroup != nil {
		attr.UseCgroupFD, attr.CgroupFD = true, int(cgroup.Dir().Fd())
	}
	s := &supervisorConn{conn: conn}
	if s.stderr, err = reexec.MemoryFile("supervisor log"); err == nil {
		s.pid, s.process, err = reexec.Start([]string{protocol.Role, id}, "", []*os.File{s.stderr, peer, lifeline}, attr)
	}
	if err != nil {
		s.close()
		return nil, fmt.Errorf("cannot start the supervisor: %w", err)
	}
	return s, nil
}

// bindTo bounds every wait for the supervisor by the deadline, and passes on a request
// to stop. If that cannot be sent, the deadline that it shortened still ends the run.
func (s *supervisorConn) bindTo(deadline *budget.Deadline, stop *budget.Stop) {
	s.deadline, s.stop = deadline, stop
	deadline.OnChange(s.interruptAt)
	stop.ForwardTo(func(reason report.Outcome) { s.sendNow(protocol.Request{Stop: reason}) })
}

// interruptAt ends the waits for the supervisor at t, or never if that is zero. It
// makes a new timer each time, because Go still wakes for one that was only postponed.
func (s *supervisorConn) interruptAt(t time.Time) {
	if s.deadlineTimer != nil {
		s.deadlineTimer.Stop()
	}
	s.conn.SetDeadline(time.Time{})
	if !t.IsZero() {
		s.deadlineTimer = time.AfterFunc(time.Until(t), func() { s.conn.SetDeadline(t) })
	}
}

// sendNow sends a request if the socket has room, and never blocks.
func (s *supervisorConn) sendNow(request protocol.Request) { _ = s.conn.SendBy(time.Now(), request) }

// expect receives the next step of the launch, with its files.
func (s *supervisorConn) expect(wanted func(protocol.Event) bool) (protocol.Event, []*os.File, error) {
	event, files, err := s.conn.Receive()
	switch {
	case errors.Is(err, io.EOF):
		ctx, cancel := s.deadline.Within(budget.ForceTime)
		defer cancel()
		// It has closed its socket, so it is of no more use, and should be exiting.
		_ = s.process.Signal(unix.SIGKILL)
		s.waitForExit(ctx)
		err = fault.Tag(report.CodeLost, fault.None, fmt.Errorf("%w: %s", errLostEarly, s.describeEnd()))
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = fault.New(report.CodeTimedOut, fault.None, "the supervisor did not start the command in time", "")
	case err != nil:
		err = fmt.Errorf("cannot hear the supervisor: %w", err)
	case event.Refused != nil:
		err = event.Refused
	case !wanted(event):
		err = errors.New("the supervisor sent a message out of turn")
	default:
		return event, files, nil
	}
	fdpass.CloseAll(files)
	return event, nil, err
}

// receive returns the next event after the release. It drops any files, because by now
// the supervisor may be another user's, who must not choose what root signals or removes.
func (s *supervisorConn) receive() (protocol.Event, error) {
	event, files, err := s.conn.Receive()
	fdpass.CloseAll(files)
	return event, err
}

// waitForExit reports whether the supervisor exited before ctx ended.
func (s *supervisorConn) waitForExit(ctx context.Context) bool { return s.process.Wait(ctx) == nil }

// describeEnd reaps the supervisor, and says how it ended and what it printed.
func (s *supervisorConn) describeEnd() string {
	exited, _ := s.process.Exited()
	var how string
	switch status, reaped, _ := s.process.Reap(); {
	case !exited:
		how = "it does not end"
	case !reaped: // Another part of the program has taken the status.
		how = "it ended"
	case status.Signaled():
		how = "it was killed by " + units.SignalName(status.Signal())
	default:
		how = fmt.Sprintf("it exited with status %d", status.ExitStatus())
	}
	if printed := s.printed(); printed != "" {
		return how + ": " + printed
	}
	return how
}

// printed returns the start of the supervisor's stderr, on one line.
func (s *supervisorConn) printed() string {
	start := make([]byte, 512)
	n, _ := s.stderr.ReadAt(start, 0)
	return strings.Join(strings.Fields(string(start[:n])), " ")
}

// close releases the descriptors, and has the supervisor reaped whenever it exits. It
// accepts nil.
func (s *supervisorConn) close() {
	if s == nil {
		return
	}
	if s.deadline != nil {
		s.stop.ForwardTo(nil)
		s.deadline.OnChange(nil)
		s.interruptAt(time.Time{})
	}
	_, _ = s.conn.Close(), s.stderr.Close()
	if s.process != nil {
		s.process.Discard()
	}
}
