package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/internal/run/events"
	"github.com/cgrun/cgrun/internal/run/step"
	"github.com/cgrun/cgrun/pkg/report"
)

const (
	// requestTime is how long a client has to send its request.
	requestTime = 10 * time.Second
	// maxRequest holds the most arguments and environment that Linux takes by default.
	maxRequest = 8 << 20
	// maxRequestFromSandbox and maxSandboxConnections together bound the memory that a
	// sandbox can make the controller hold.
	maxRequestFromSandbox = 256 << 10
	maxSandboxConnections = 2 * step.MaxLiveFromInside
	maxConnections        = 4 * step.MaxLive
)

type serverConn = fdpass.Conn[Reply, Request]

// Run is what a server acts on.
type Run struct {
	Steps  *step.Table
	Events *events.Log

	Description Description
	// Payload is the path of the run's payload cgroup, or empty if it has none.
	Payload string
	// Stop begins the run's teardown.
	Stop func()
	// Update changes the run's limits.
	Update func(Update) (*report.Update, error)
	// Network returns the state of the sandbox's network, or nil if there is no sandbox.
	Network func() *report.Network
	// Used is called before each request is carried out.
	Used func()
}

// Server answers the clients of one run. Each has a goroutine of its own, so that none can
// hold up another.
type Server struct {
	run Run
	// closing ends when the run is over, and the last replies are to be sent.
	closing context.Context
	close   context.CancelFunc

	mu      sync.Mutex
	clients map[entrance]int
	serving sync.WaitGroup
}

// NewServer returns a server that has no socket yet.
func NewServer(run Run) *Server {
	s := &Server{run: run, clients: map[entrance]int{}}
	s.closing, s.close = context.WithCancel(context.Background())
	return s
}

// ServeOwner serves the run's owner and root, in the background, until l is closed.
func (s *Server) ServeOwner(l *Listener) { go s.acceptAll(l, ownersSocket) }

// ServeSandbox serves the run's sandbox, in the background, until l is closed.
func (s *Server) ServeSandbox(l *Listener) { go s.acceptAll(l, sandboxSocket) }

func (s *Server) acceptAll(l *Listener, by entrance) {
	for {
		socket, err := l.accept()
		if err != nil {
			return
		}
		s.admit(socket, by)
	}
}

// Client returns a client for the controller's own process. It needs no listener.
func (s *Server) Client() *Client {
	return &Client{dial: func() (int, error) {
		ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return -1, os.NewSyscallError("socketpair", err)
		}
		s.admit(ends[1], inProcess)
		return ends[0], nil
	}, inProcess: true}
}

// admit takes over a socket, and serves it if there is room.
func (s *Server) admit(socket int, by entrance) {
	client, refusal := identify(socket, by, s.run.Payload)
	conn, err := fdpass.New[Reply, Request](socket)
	if err != nil {
		return
	}
	size, room := maxRequest, maxConnections
	if by == sandboxSocket {
		size, room = maxRequestFromSandbox, maxSandboxConnections
	}
	conn.Limit(size, step.MaxFiles+2)

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closing.Err() != nil:
		refusal = errEnded()
	case s.clients[by] >= room:
		refusal = fault.New(report.CodeTooMany, fault.None, fmt.Sprintf("the run has %d clients already", room), "wait for one to end")
	}
	if refusal != nil {
		_ = conn.SendBy(time.Now(), Reply{Error: fault.Explain(refusal)})
		_ = conn.Close()
		return
	}
	s.clients[by]++
	s.serving.Go(func() {
		if err := s.serve(conn, client); err != nil {
			_ = conn.SendBy(time.Now(), Reply{Error: fault.Explain(err)})
		}
		_ = conn.Close()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.clients[by]--
	})
}

func errEnded() error { return fault.New(report.CodeEnded, fault.None, "the run has ended", "") }

// serve reads a client's request, and carries it out. An error is for the client.
func (s *Server) serve(conn *serverConn, client peer) error {
	conn.SetDeadline(time.Now().Add(requestTime))
	stop := context.AfterFunc(s.closing, func() { conn.SetDeadline(time.Now()) })
	request, files, err := conn.Receive()
	stop()
	conn.SetDeadline(time.Time{})
	conn.DropPartial()
	defer fdpass.CloseAll(files)
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case s.closing.Err() != nil:
		return errEnded()
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fault.New(report.CodeTimedOut, fault.None, fmt.Sprintf("no whole request came within %v", requestTime), "")
	case err != nil:
		return fault.Invalid(fault.None, "cannot read the request: %w", err)
	case request.Version != Version:
		return fault.New(report.CodeUnavailable, fault.None,
			fmt.Sprintf("the run speaks version %d of the control protocol, and its client version %d", Version, request.Version),
			"use the cgrun that started the run")
	}
	if client.entrance != inProcess {
		if len(files) == 0 {
			return fault.Invalid(fault.None, "the request lacks the client's PID namespace")
		}
		if client.entrance == ownersSocket {
			err = checkOutsideSandbox(files[0])
		} else {
			err = checkFromSandbox(&request)
		}
		if _ = files[0].Close(); err != nil {
			return err
		}
		files = files[1:]
	}
	s.run.Used()
	if request.Start != nil {
		return s.serveStep(conn, client, &request, files)
	}
	return s.answer(conn, client, &request)
}

// Close ends every client's wait, and gives the last replies until ctx ends to be sent.
func (s *Server) Close(ctx context.Context) {
	s.mu.Lock()
	s.close()
	idle := s.clients[inProcess]+s.clients[ownersSocket]+s.clients[sandboxSocket] == 0
	s.mu.Unlock()
	if idle {
		return
	}
	done := make(chan struct{})
	go func() {
		s.serving.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
}
