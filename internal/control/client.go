package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/internal/sandbox"
	"github.com/cgrun/cgrun/internal/state/layout"
	"github.com/cgrun/cgrun/internal/state/runid"
	"github.com/cgrun/cgrun/pkg/report"
)

// answerTime bounds the wait for an answer that the controller can give at once.
const answerTime = 10 * time.Second

// Client reaches one run's server. It holds no connection between requests, and is safe for
// concurrent use.
type Client struct {
	dial                 func() (socket int, err error)
	inProcess, inSandbox bool
	description          atomic.Pointer[Description]
}

// Find returns a client for the live run with that id: the caller's own, or for root the
// one run of any user's that has it. If the run has no socket, the error has CodeNotFound.
func Find(id string) (*Client, error) {
	client, err := FindOf(os.Geteuid(), id)
	if err == nil || os.Geteuid() != 0 {
		return client, err
	}
	for uid := range layout.RuntimeDirs() {
		if another, _ := FindOf(uid, id); another != nil && client != nil {
			return nil, fault.Invalid(fault.ID, "several users have a run with the id %s", id)
		} else if another != nil {
			client = another
		}
	}
	if client == nil {
		return nil, err
	}
	return client, nil
}

// FindOf is Find among the runs of one user.
func FindOf(uid int, id string) (*Client, error) {
	if err := runid.Check(id); err != nil {
		return nil, fault.Tag(report.CodeInvalid, fault.ID, err)
	}
	for dir := range layout.RuntimeDirsOf(uid) {
		path := layout.ControlSocket(dir, id)
		if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
			return &Client{dial: func() (int, error) { return connect(path, &uid) }}, nil
		}
	}
	return nil, fault.New(report.CodeNotFound, fault.ID, "no live run that takes steps has the id "+id, "")
}

// Reaches reports whether id is that of a run of the caller's own, which Connect can find.
func Reaches(id string) bool {
	_, err := FindOf(os.Geteuid(), id)
	return err == nil || InSandboxOf(id)
}

// InSandboxOf reports whether the caller is in the sandbox of that run, and may start steps.
func InSandboxOf(id string) bool {
	if id == "" || id != os.Getenv("CGRUN_ID") {
		return false
	}
	_, outside := FindOf(os.Geteuid(), id)
	_, err := os.Lstat(sandbox.StepSocket)
	return outside != nil && err == nil
}

// Connect is Find, except that an empty id means the run that the caller is part of. In a
// sandbox, that is the only run within reach. within is the caller's step, if it is in one
// of that run's.
func Connect(id string) (client *Client, within int, err error) {
	own := os.Getenv("CGRUN_ID")
	if id != "" && id != own {
		client, err = Find(id)
		return client, 0, err
	}
	within, _ = strconv.Atoi(os.Getenv("CGRUN_STEP"))
	if client, err = Find(own); err == nil {
		return client, within, nil
	}
	// The variable may have been dropped, and a sandbox has no use for it.
	if _, statErr := os.Lstat(sandbox.StepSocket); statErr == nil {
		return &Client{dial: func() (int, error) { return connect(sandbox.StepSocket, nil) }, inSandbox: true}, within, nil
	}
	if own == "" {
		return nil, 0, fault.New(report.CodeNotFound, fault.ID, "no run is named, and this process is not part of one", "")
	}
	return nil, 0, fault.New(report.CodeNotFound, fault.ID, "run "+own+" takes no steps from here", "if this is a sandbox, start it with "+fault.AllowSteps.String())
}

// Ended returns a client for a run that never started.
func Ended() *Client {
	return &Client{dial: func() (int, error) { return -1, errEnded() }, inProcess: true}
}

// connect makes sure, if owner is set, that the server runs as that user.
func connect(path string, owner *int) (int, error) {
	socket, err := newSocket()
	if err != nil {
		return -1, err
	}
	switch err = unix.Connect(socket, &unix.SockaddrUnix{Name: path}); {
	case errors.Is(err, unix.ECONNREFUSED), errors.Is(err, unix.ENOENT):
		err = fault.New(report.CodeEnded, fault.None, "the run has ended, or has lost its controller", "")
	case errors.Is(err, unix.EAGAIN):
		err = fault.New(report.CodeTooMany, fault.None, "too many clients are waiting for the run's controller", "")
	case err != nil:
		err = fmt.Errorf("connect to %s: %w", path, err)
	case owner != nil:
		if server, credErr := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED); credErr != nil || int(server.Uid) != *owner {
			err = fault.New(report.CodeUnsafe, fault.None, fmt.Sprintf("%s is not served by user %d", path, *owner), "")
		}
	}
	if err != nil {
		_ = unix.Close(socket)
		return -1, err
	}
	return socket, nil
}

// Open connects and sends the first request, with copies of files. The caller closes the
// connection.
func (c *Client) Open(request Request, files ...*os.File) (*Conn, error) {
	if !c.inProcess {
		namespace, err := os.Open(pidNamespace)
		if err != nil {
			return nil, err
		}
		defer namespace.Close()
		files = append([]*os.File{namespace}, files...)
	}
	socket, err := c.dial()
	if err != nil {
		return nil, err
	}
	conn, err := fdpass.New[Request, Reply](socket)
	if err != nil {
		return nil, err
	}
	request.Version = Version
	// A server that has refused the request closes the connection, and its reply says why.
	if err := conn.Send(request, files...); err != nil && !errors.Is(err, unix.EPIPE) && !errors.Is(err, unix.ECONNRESET) {
		_ = conn.Close()
		return nil, fmt.Errorf("cannot reach the run's controller: %w", err)
	}
	return conn, nil
}

// Receive returns the next reply, or the error that it holds. It drops any files.
func Receive(conn *Conn) (Reply, error) {
	reply, files, err := conn.Receive()
	fdpass.CloseAll(files)
	switch {
	case errors.Is(err, io.EOF):
		return reply, fault.New(report.CodeLost, fault.None, "the run's controller was lost", "")
	case errors.Is(err, os.ErrDeadlineExceeded):
		return reply, fault.New(report.CodeTimedOut, fault.None, "the run's controller does not answer", "")
	case err != nil:
		return reply, fmt.Errorf("cannot hear the run's controller: %w", err)
	case reply.Error != nil:
		return reply, reply.Error
	}
	return reply, nil
}

// Call makes a request that has one reply. Only ctx bounds one that waits for a step to end.
func (c *Client) Call(ctx context.Context, request Request) (reply Reply, err error) {
	waits := request.Wait || request.Stop != nil
	err = c.exchange(ctx, request, waits, func(r Reply) bool {
		reply = r
		return false
	})
	return reply, err
}

// Events calls visit with each of the run's events so far, and with follow each later one
// until the run ends. It stops early if visit returns false.
func (c *Client) Events(ctx context.Context, follow bool, visit func(report.Event) bool) error {
	return c.visitEvents(ctx, Request{Events: &Events{Follow: follow}}, follow, visit)
}

// Stop ends the run, and returns its verdict. That is empty if the run gave none.
func (c *Client) Stop(ctx context.Context) (verdict report.Verdict, err error) {
	err = c.visitEvents(ctx, Request{Stop: &Stop{}}, true, func(event report.Event) bool {
		if event.Kind == report.RunEnded {
			verdict = event.Verdict
		}
		return true
	})
	return verdict, err
}

// WatchVerdict connects now, and gives the run's verdict when that has ended. The channel is
// closed without one if the controller cannot be heard, or ctx ends first.
func (c *Client) WatchVerdict(ctx context.Context) <-chan report.Verdict {
	verdict := make(chan report.Verdict, 1)
	conn, err := c.Open(Request{Events: &Events{Follow: true}})
	if err != nil {
		close(verdict)
		return verdict
	}
	go func() {
		defer close(verdict)
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		for reply, err := Receive(conn); err == nil; reply, err = Receive(conn) {
			for _, event := range reply.Events {
				if event.Kind == report.RunEnded {
					verdict <- event.Verdict
					return
				}
			}
		}
	}()
	return verdict
}

func (c *Client) visitEvents(ctx context.Context, request Request, follow bool, visit func(report.Event) bool) error {
	return c.exchange(ctx, request, follow, func(reply Reply) bool {
		for _, event := range reply.Events {
			if !visit(event) {
				return false
			}
		}
		return len(reply.Events) > 0
	})
}

// exchange passes each reply to more, until that returns false.
func (c *Client) exchange(ctx context.Context, request Request, waits bool, more func(Reply) bool) error {
	conn, err := c.Open(request)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if !waits {
		conn.SetDeadline(time.Now().Add(answerTime))
	}
	for {
		reply, err := Receive(conn)
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil || !more(reply) {
			return err
		}
	}
}
