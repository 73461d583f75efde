package controller

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/control"
	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/internal/run/step"
	"github.com/cgrun/cgrun/pkg/report"
)

// remoteStep is a client's connection to its step, whose processes the run's controller holds.
type remoteStep struct {
	client *control.Client
	// deadline and stop are set by start.
	deadline    *budget.Deadline
	stop        *budget.Stop
	leaderEnded atomic.Bool

	mu   sync.Mutex
	conn *control.Conn
	// detached is the step's number once it has gone on without its first connection.
	detached int
	closed   bool
}

// start sends the request, and describes the step once it is accepted.
func (r *remoteStep) start(request control.Request, files []*os.File, deadline *budget.Deadline, stop *budget.Stop) (*step.Progress, error) {
	conn, err := r.client.Open(request, files...)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	r.conn = conn
	r.mu.Unlock()
	r.deadline, r.stop = deadline, stop
	deadline.OnChange(conn.SetDeadline)
	stop.ForwardTo(func(reason report.Outcome) { r.sendNow(control.Request{Stop: &control.Stop{Reason: reason}}) })
	reply, err := control.Receive(conn)
	if err == nil && reply.Accepted == nil {
		err = errors.New("the run's controller sent a message out of turn")
	}
	return reply.Accepted, err
}

// receive may be called only by the goroutine that called start.
func (r *remoteStep) receive() (control.Reply, error) { return control.Receive(r.conn) }

// detach leaves the step's first connection for one that only waits for its report.
func (r *remoteStep) detach(number int) error {
	conn, err := r.client.Open(control.Request{Step: number, Wait: true})
	if err != nil {
		return err
	}
	r.mu.Lock()
	_ = r.conn.Close()
	r.conn, r.detached = conn, number
	r.mu.Unlock()
	r.deadline.OnChange(conn.SetDeadline)
	// A stop that was sent on the first connection may have come too late for it.
	r.stop.ForwardTo(func(report.Outcome) { r.sendNow(control.Request{Stop: &control.Stop{}}) })
	return nil
}

// sendNow sends a request about the step, and does not wait for its effect.
func (r *remoteStep) sendNow(request control.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.closed || r.conn == nil:
	case r.detached == 0:
		_ = r.conn.SendBy(time.Now(), request)
	default:
		request.Step = r.detached
		go func() { _, _ = r.client.Call(context.Background(), request) }()
	}
}

func (r *remoteStep) signal(target step.Target, sig syscall.Signal) error {
	return r.whileLeaderLives(func() error {
		r.sendNow(control.Request{Signal: &control.Signal{Target: target, Number: sig}})
		return nil
	})
}

func (r *remoteStep) signalGroup(sig syscall.Signal) error { return r.signal(step.Group, sig) }

func (r *remoteStep) whileLeaderLives(op func() error) error {
	if err := op(); !r.leaderEnded.Load() {
		return err
	}
	return os.ErrProcessDone
}

// leaderIsStopped takes the controller's word. The leader's number may be of another PID namespace.
func (r *remoteStep) leaderIsStopped() bool { return !r.leaderEnded.Load() }

func (r *remoteStep) freeze() error {
	r.sendNow(control.Request{Freeze: new(true)})
	return nil
}

func (r *remoteStep) thaw() error {
	err := r.signalGroup(syscall.SIGCONT)
	r.sendNow(control.Request{Freeze: new(false)})
	return err
}

// close stops the step, unless it is detached or over.
func (r *remoteStep) close() {
	if r.deadline != nil {
		r.stop.ForwardTo(nil)
		r.deadline.OnChange(nil)
	}
	r.leaderEnded.Store(true)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed = true; r.conn != nil {
		_ = r.conn.Close()
	}
}
