// Package supervisor is the process that stays with a run: it lives in the
// run's scope, is the subreaper of its commands, holds their pidfds, keeps the
// inner deadline and does the teardown.
package supervisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/internal/linux/reexec"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/run/record"
	"github.com/cgrun/cgrun/internal/run/teardown"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// ackTimeout bounds the wait for a controller that may be suspended.
const ackTimeout = 2 * time.Second

type supervisor struct {
	conn        *fdpass.Conn[protocol.Event, protocol.Request]
	plan        *protocol.Plan
	files       protocol.Files
	destination record.Destination
	fileLimit   unix.Rlimit
	// scratch is held open, and so locked, for as long as this process lives.
	scratch *os.File

	// scope and leaves are nil if the cgroup layer is waived.
	scope    *scope.Scope
	leaves   []*scope.Cgroup
	owner    pidfdgroup.Owner
	launcher launcher
	run      teardown.Run
	ready    protocol.Ready

	// ctx ends, with an ending as its cause, when the run is to be stopped.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// signalledAt is when the first stop signal reached this process.
	signalledAt          atomic.Pointer[time.Time]
	released, acked, eof chan struct{}
}

// ending is a reason to stop a run that has not ended by itself.
type ending report.Outcome

func (e ending) Error() string { return string(e) }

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
	s := &supervisor{released: make(chan struct{}), acked: make(chan struct{}), eof: make(chan struct{})}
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

// begin takes stop signals as requests, and reads the plan.
func (s *supervisor) begin() (err error) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT)
	go func() {
		<-signals
		s.signalledAt.Store(new(time.Now()))
		s.cancel(ending(report.Stopped))
	}()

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
	s.destination = record.Import(s.plan.Destination, &s.files)
	return nil
}

// listen follows the controller until it has acknowledged or is lost.
func (s *supervisor) listen() {
	for {
		request, files, err := s.conn.Receive()
		fdpass.CloseAll(files)
		switch {
		case err != nil:
			close(s.eof)
			s.cancel(ending(report.Stopped))
			return
		case request.Ack:
			close(s.acked)
			return
		case request.Release:
			close(s.released)
		case request.Stop != "":
			s.cancel(ending(request.Stop))
		}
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

func (s *supervisor) refuse(cause error) error {
	_ = s.owner.Close()
	if s.launcher != nil {
		s.run.Stop(nil, 0, time.Second)
	}
	refusal := fault.Explain(cause)
	_ = s.tell(protocol.Event{Refused: refusal})
	return s.cover(func(r *report.Report) { r.Outcome, r.Error = report.Refused, refusal })
}

func (s *supervisor) deliver(final *protocol.Final) error {
	_ = s.tell(protocol.Event{Final: final})
	return s.cover(func(r *report.Report) {
		final.Into(r)
		r.Cleanup.ControllerLost = true
		r.Cleanup.Verdict = record.Verdict(r.Cleanup, true)
	})
}

// cover does the controller's part, unless that says it will.
func (s *supervisor) cover(conclude func(*report.Report)) error {
	lost := false
	select {
	case <-s.acked:
		return nil
	case <-s.eof:
		lost = true
	case <-time.After(ackTimeout):
	}
	r := new(report.Report)
	if err := json.Unmarshal(s.plan.Report, r); err != nil {
		return fmt.Errorf("read the plan's report: %w", err)
	}
	s.ready.Into(r)
	conclude(r)
	s.coverSandbox(r)
	// systemd removes a scope by itself, once this process has left.
	if s.scope != nil && s.plan.Enrol == nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		if err := errors.Join(s.scope.Leave(), s.scope.Remove(ctx)); err != nil {
			r.Warnings = append(r.Warnings, err.Error())
		}
	}
	if lost {
		s.destination.Store(r, time.Now().Add(record.UnattendedTime))
		_, _ = unix.Write(protocol.LifelineFD, []byte{1})
	} else {
		s.destination.Draft(r)
	}
	return nil
}
