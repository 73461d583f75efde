// Package supervisor is the process that stays with a run. It lives in the run's
// scope, is the subreaper of its commands, holds their pidfds, keeps the inner
// deadline and does the teardown. If the controller is lost, it stores the report.
//
// Its life is supervise, in run.go. It takes orders only from the controller, in the
// messages of package protocol.
package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/internal/linux/inherit"
	"github.com/cgrun/cgrun/internal/linux/reexec"
	"github.com/cgrun/cgrun/internal/linux/sigaction"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/run/record"
	"github.com/cgrun/cgrun/internal/run/teardown"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/reap"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

type supervisor struct {
	conn        *fdpass.Conn[protocol.Event, protocol.Request]
	plan        *protocol.Plan
	files       protocol.Files
	destination record.Destination
	fileLimit   unix.Rlimit
	// source passes the plan's limits and priorities on to the commands and the steps.
	source inherit.Source
	// scratch is held open, and so locked, for as long as this process lives.
	scratch *os.File

	// scope and leaves are nil if the cgroup layer is waived.
	scope    *scope.Scope
	leaves   []*scope.Cgroup
	owner    pidfdgroup.Owner
	reaper   *reap.Reaper
	launcher launcher
	steps    steps
	// changed wakes the tree's waits for news that no SIGCHLD announces.
	changed chan struct{}
	tree    teardown.Tree
	ready   protocol.Ready

	// ctx ends, with a stopReason as its cause, when the run is to be stopped.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// timeout is set once the command is released, and update by the controller's latest.
	timeout atomic.Pointer[timeout]
	update  atomic.Pointer[protocol.Update]
	// signalledAt is when the first stop signal reached this process.
	signalledAt atomic.Pointer[time.Time]
	// passedOn has the signals that a service's controller has sent for the command.
	passedOn chan syscall.Signal
	// graceSpent says that a stop of the service has used up the grace before the teardown.
	graceSpent atomic.Bool
	// Each of these is closed when the controller has done that.
	sidecarsReady, released, acked, controllerLost chan struct{}
}

// stopReason is why a run is stopped that has not ended by itself.
type stopReason report.Outcome //nolint:errname // It is the cause of a context, and no failure.

func (e stopReason) Error() string { return string(e) }

// Main is the whole life of a supervisor. It does not return.
func Main() {
	status := 0
	if err := serve(); err != nil {
		// The controller reads this, and puts it in the report.
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	// The host program's exit hooks are not this process's business.
	syscall.Exit(status)
}

func serve() error {
	s := &supervisor{released: make(chan struct{}), acked: make(chan struct{}), controllerLost: make(chan struct{})}
	s.sidecarsReady = make(chan struct{})
	s.changed, s.steps.socket = make(chan struct{}, 1), make(chan *os.File, 1)
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	if err := s.begin(); err != nil {
		return err
	}
	go s.listen()

	final, err := s.supervise()
	if err != nil {
		return s.refuse(err)
	}
	return s.deliver(final)
}

// signalled takes TERM, INT, HUP and QUIT as a request to stop the run, and drops every
// other signal.
func (s *supervisor) signalled(event sigaction.Event) {
	if sigaction.Of(unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT).Has(event.Signal) {
		s.signalledAt.CompareAndSwap(nil, new(time.Now()))
		s.cancel(stopReason(report.Stopped))
	}
}

// begin catches signals, and reads the plan.
func (s *supervisor) begin() (err error) {
	if err := sigaction.Catch(sigaction.All, s.signalled); err != nil {
		return err
	}
	if s.conn, err = fdpass.New[protocol.Event, protocol.Request](protocol.SocketFD); err != nil {
		return err
	}
	unix.CloseOnExec(protocol.LifelineFD)
	if err := reexec.Begin(protocol.Role); err != nil {
		return err
	}
	if s.fileLimit, err = reexec.FileLimit(); err != nil {
		return err
	}
	s.conn.SetDeadline(time.Now().Add(pidfdgroup.GateTimeout))
	request, files, err := s.conn.Receive()
	s.conn.SetDeadline(time.Time{})
	if err != nil {
		return fmt.Errorf("read the plan: %w", err)
	}
	if request.Plan == nil {
		return errors.New("the first message is not a plan")
	}
	s.plan, s.files = request.Plan, files
	if s.plan.Service != nil {
		s.passedOn = make(chan syscall.Signal, signalQueue)
	}
	s.destination = record.Import(s.plan.Destination, &s.files)
	return nil
}

// listen follows the controller until it has acknowledged or is lost.
func (s *supervisor) listen() {
	for {
		request, files, err := s.conn.Receive()
		if request.Spawner && len(files) == 1 {
			s.takeStepSocket(files[0])
			continue
		}
		fdpass.CloseAll(files)
		switch {
		case err != nil:
			close(s.controllerLost)
			s.cancel(stopReason(report.Stopped))
			return
		case request.Ack:
			close(s.acked)
			return
		case request.Release:
			// The gates have the caller's working directory by now. If this process
			// stayed there, its file system could not be unmounted.
			_ = os.Chdir("/")
			close(s.released)
		case request.Update != nil:
			_ = s.tell(protocol.Event{Updated: new(s.takeUpdate(request.Update))})
		case request.StepsEnded:
			s.steps.ended.Store(true)
			s.wake()
		case request.SidecarsReady:
			close(s.sidecarsReady)
		case request.SidecarsEnded:
			s.steps.sidecarsEnded.Store(true)
			s.wake()
		case request.Signal != 0:
			offer(s.passedOn, request.Signal)
		case request.Stop != "":
			s.cancel(stopReason(request.Stop))
		}
	}
}

func (s *supervisor) wake() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// tell sends an event. If the controller is gone, listen will find out.
func (s *supervisor) tell(event protocol.Event, files ...*os.File) error {
	err := s.conn.Send(event, files...)
	if errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) {
		return nil
	}
	return err
}
