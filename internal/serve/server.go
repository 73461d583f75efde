// Package serve is "cgrun serve": JSON-RPC 2.0, one message a line, through which a program
// in any language opens runs and starts steps in them. docs/serve.md describes the protocol.
//
// One goroutine reads the requests and checks their params. Each request is then carried
// out and answered by a goroutine of its own. The package is a client of package runner, and
// gets its Specs from package config, so it accepts what flags and profiles do.
//
// The memory that a client can make the server hold is bounded. While too many responses
// wait to be read, no request is read and no step is started.
package serve

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/config"
	"github.com/cgrun/cgrun/internal/config/profile"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/report"
)

const (
	// maxHeld bounds the bytes of all the requests that are in flight.
	maxHeld = 256 << 20
	// lastPatience is how long the last responses wait for a client that takes nothing.
	lastPatience = 5 * time.Second
)

// ErrNotClean means that one of the runs that the server opened was not clean.
var ErrNotClean = errors.New("a run was not clean")

// errGone is the cause with which the server's context ends when its client has left.
var errGone = errors.New("the client has gone")

type server struct {
	// ctx ends when the server is to stop. Every run and step ends with it.
	ctx     context.Context
	out     *outbox
	store   profile.Store
	environ []string
	table   *table
	// answering counts the requests in flight.
	answering sync.WaitGroup

	mu sync.Mutex
	// held is the size of the requests in flight.
	held int
	// cancels has a way to stop each request in flight, by its id.
	cancels map[string]*context.CancelFunc
}

// A call is a request whose params have been accepted.
type call struct {
	// run carries it out.
	run func(ctx context.Context) (result, error)
	// answered, if not nil, is called once the response has been written.
	answered func()
}

// Serve answers the requests that it reads from in, until in or ctx ends or out fails. It then
// tears down its runs and steps, and returns once it has sent the last responses.
func Serve(ctx context.Context, in *os.File, out io.Writer) error {
	ctx, stop := context.WithCancelCause(ctx)
	s := &server{
		ctx: ctx, out: newOutbox(out, stop), store: profile.DefaultStore(), environ: os.Environ(),
		table: newTable(), cancels: map[string]*context.CancelFunc{},
	}
	streamErr := make(chan error, 1)
	go func() {
		streamErr <- s.readRequests(in)
		stop(errGone)
	}()
	<-ctx.Done()

	// Whoever takes the lock after this sees that ctx has ended, and begins nothing.
	s.mu.Lock()
	clear(s.cancels)
	s.mu.Unlock()
	err := s.table.waitForTeardowns()
	s.waitForLastResponses()
	select {
	case readErr := <-streamErr:
		err = errors.Join(err, readErr)
	default:
	}
	return err
}

// readRequests returns nil at the end of the input.
func (s *server) readRequests(in *os.File) error {
	lines := bufio.NewReaderSize(in, 64<<10)
	hungUp := sync.OnceValue(func() <-chan struct{} { return watchForHangUp(in) })
	for s.ctx.Err() == nil {
		if room := s.out.full(); room != nil {
			select {
			case <-room:
			case <-hungUp():
				return nil
			}
		}
		line, err := readLine(lines)
		if errors.Is(err, io.EOF) || errors.Is(err, unix.ECONNRESET) {
			return nil
		} else if err != nil {
			return fmt.Errorf("cannot read the requests: %w", err)
		}
		s.accept(line)
	}
	return nil
}

// watchForHangUp returns a channel that is closed once nobody can write to in any more.
// A read would say so only after all that is still unread.
func watchForHangUp(in *os.File) <-chan struct{} {
	hungUp := make(chan struct{})
	conn, err := in.SyscallConn()
	if err != nil {
		return hungUp
	}
	go func() {
		defer close(hungUp)
		_ = conn.Control(func(fd uintptr) {
			for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
				_, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, -1)
			}
		})
	}()
	return hungUp
}

// accept begins to answer one line. It never waits, so that no request holds up the next.
func (s *server) accept(line []byte) {
	r, err := parseRequest(line)
	if err == nil && r.method == "" {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return
	}
	var c call
	if err == nil {
		c, err = s.prepare(r)
	}
	if err != nil {
		// The refusal counts from now, or a flood of bad lines could outrun their goroutines.
		id := r.id
		s.out.addToBacklog(overhead)
		s.answering.Go(func() {
			defer s.out.addToBacklog(-overhead)
			s.out.respond(id, result{}, err)
		})
		return
	}

	id, size := r.id, r.size+overhead
	ctx, cancel := context.WithCancel(s.ctx)
	s.held += size
	s.cancels[string(id)] = &cancel
	s.answering.Go(func() {
		defer cancel()
		value, err := c.run(ctx)
		s.out.respond(id, value, err)
		if c.answered != nil {
			c.answered()
		}
		s.mu.Lock()
		s.held -= size
		s.mu.Unlock()
		if value.started != nil {
			s.stopIfCancelled(ctx, value.started)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		// The client may have used the id again.
		if s.cancels[string(id)] == &cancel {
			delete(s.cancels, string(id))
		}
	})
}

// prepare checks a request's params. The caller holds mu.
func (s *server) prepare(r request) (call, error) {
	limit := maxHeld
	if r.method == "cancel" || r.method == "stop" || r.method == "signal" || r.method == "close" {
		// These are how a client ends the requests that it has too many of.
		limit += maxHeld / 4
	}
	if s.held+r.size > limit {
		return call{}, fault.New(report.CodeTooMany, fault.None, fmt.Sprintf("the requests in flight take up more than %d MiB", maxHeld>>20), "wait for some responses")
	}
	p := &params{members: r.params}
	switch r.method {
	case "open":
		return s.open(p)
	case "update":
		return s.update(p)
	case "close":
		return s.close(p)
	case "exec":
		return s.exec(p)
	case "start":
		return s.start(p)
	case "write":
		return s.write(p)
	case "resize":
		return s.resize(p)
	case "signal":
		return s.signal(p)
	case "wait":
		return s.wait(p, false)
	case "stop":
		return s.wait(p, true)
	case "cancel":
		return s.cancel(p)
	}
	return call{}, malformed(methodNotFound, "there is no method %.60q; there are open, exec, start, write, resize, signal, wait, stop, cancel, update and close", r.method)
}

// cancel ends the context of another request, if that or what it has started is not over.
func (s *server) cancel(p *params) (call, error) {
	id := required(p, "request", decodeID)
	if err := p.end(); err != nil {
		return call{}, err
	}
	if cancel := s.cancels[id]; cancel != nil {
		(*cancel)()
	}
	return call{run: func(context.Context) (result, error) { return emptyResult(), nil }}, nil
}

// request asks package config for something that inherits none of the server's streams.
func (s *server) request(command []string, settings []config.Setting) config.Request {
	return config.Request{Command: command, Settings: settings, Store: s.store, Caller: config.Caller{Environ: s.environ}, NamesKeys: true}
}

// stopIfCancelled keeps a request that has started a run or a step open to "cancel" for as
// long as that lives. A client can then give up on it without first reading the response.
func (s *server) stopIfCancelled(request context.Context, started *entry) {
	select {
	case <-started.ended:
	case <-request.Done():
		if process := started.live(); process != nil && s.ctx.Err() == nil {
			process.Stop()
		}
	}
}

// reportOf waits for a run or a step to end.
func (s *server) reportOf(ctx context.Context, e *entry) (result, error) {
	select {
	case <-e.ended:
	case <-ctx.Done():
		if s.ctx.Err() == nil {
			return result{}, errCancelled()
		}
		// The teardown has begun, and its report is worth the wait.
		select {
		case <-e.ended:
		case <-s.table.over:
		}
	}
	if e.live() != nil {
		return result{}, refuseKey(report.CodeEnded, "", "the server is ending, and step "+e.name+" goes on without it", "")
	}
	return reportResult(e.report), nil
}

// waitForLastResponses waits for as long as the client goes on reading.
func (s *server) waitForLastResponses() {
	answered := make(chan struct{})
	go func() {
		s.answering.Wait()
		close(answered)
	}()
	for before := int64(-1); before != s.out.written.Load(); {
		before = s.out.written.Load()
		select {
		case <-answered:
			return
		case <-time.After(lastPatience):
		}
	}
}
