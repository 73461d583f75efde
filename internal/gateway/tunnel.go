package gateway

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/channel"
	"github.com/cgrun/cgrun/internal/gateway/policy"
)

// abandonedCheck is how often the gateway looks at a client that has stopped sending.
const abandonedCheck = 2 * time.Second

// connect dials for a client. It gives up when the sandbox is empty, unless the client left
// data behind. early is how much of that has been read already.
func (s *server) connect(c *client, early int, t policy.Target, dial func(context.Context, policy.Target) (*remote, error)) (*remote, error) {
	c.sendingTo.Store(&t.Host)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		select {
		case <-ctx.Done():
		case <-s.finishing:
			// A denial is still counted, since the rules are applied before any wait.
			if early+queued(c.TCPConn, unix.SIOCINQ) == 0 {
				cancel()
			}
		}
	}()
	return dial(ctx, t)
}

// tunnel serves a client that believes it is connected to t already. A reset is the only
// way to tell it otherwise.
func (s *server) tunnel(c *client, t policy.Target, dial func(context.Context, policy.Target) (*remote, error)) {
	defer c.Close()
	if r, err := s.connect(c, 0, t, dial); err != nil {
		reset(c.TCPConn)
	} else {
		s.carry(c, nil, r)
	}
}

// carry joins a client to its server, and closes the latter. early was read from the client before.
func (s *server) carry(c *client, early []byte, r *remote) {
	if r.ruled && s.secrets.Covers(r.target) {
		s.intercept(c, early, r)
	} else {
		s.carryBytes(c, early, r)
	}
}

// carryBytes is carry without a look at what passes.
func (s *server) carryBytes(c *client, early []byte, r *remote) {
	defer r.Close()
	if write(r.Conn, early, &r.counts.sent) != nil {
		reset(c.TCPConn)
		return
	}
	s.join(c, c.TCPConn, r)
}

// publish leads each connection of a listener on the host to one from dial, in the sandbox.
func (s *server) publish(l *net.TCPListener, dial func() (*net.TCPConn, error)) {
	go func() {
		for {
			conn, err := l.AcceptTCP()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(acceptPause)
				continue
			}
			go s.servePublished(s.admit(conn), dial)
		}
	}()
}

// servePublished joins with the sandbox's server in the place of the client, since it is
// the sandbox's data that must be delivered at the end.
func (s *server) servePublished(visitor *client, dial func() (*net.TCPConn, error)) {
	defer visitor.Close()
	inside, err := dial()
	if err != nil {
		return
	}
	defer inside.Close()
	if !s.holdOpen() {
		return
	}
	defer s.busy.Done()
	visitor.sendingTo.Store(new("localhost"))
	s.join(&client{TCPConn: inside}, inside, &remote{Conn: visitor.TCPConn, socket: visitor.TCPConn, counts: new(hostCounts)})
}

// holdOpen makes finish wait for s.busy.Done, and reports false if it is too late for that.
func (s *server) holdOpen() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if channel.IsClosed(s.finishing) {
		return false
	}
	s.busy.Add(1)
	return true
}

// An end is one of the two connections that join joins.
type end struct {
	conn   net.Conn
	socket *net.TCPConn
	// shut is set before the gateway ends its own sending on this connection.
	shut atomic.Bool
}

// pour copies one direction, and passes its end on.
func pour(to, from *end, moved *atomic.Int64) {
	err := copyStream(to.conn, from.conn, moved)
	// Only one call gets a socket's error. If that was a write, the read sees an end of file.
	if errors.Is(err, io.EOF) && (!disconnected(from.socket) || from.shut.Load()) {
		to.shut.Store(true)
		closeWrite(to.conn)
		return
	}
	// If the destination has failed, the other direction still has its last words to pass on.
	if !errors.Is(err, errCannotWrite) {
		flush(to.socket)
		reset(to.socket)
	}
}

// join copies both ways until both have ended, or the client is gone. The client's data goes
// through conn, which is its socket or TLS on that.
func (s *server) join(c *client, conn net.Conn, r *remote) {
	inside, outside := &end{conn: conn, socket: c.TCPConn}, &end{conn: r.Conn, socket: r.socket}
	uploaded, downloaded := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(uploaded)
		pour(outside, inside, &r.counts.sent)
		c.sendingTo.Store(nil)
	}()
	go func() {
		defer close(downloaded)
		pour(inside, outside, &r.counts.received)
	}()
	select {
	case <-uploaded:
		s.awaitAnswer(c, downloaded, &r.counts.received)
	case <-r.withdrawn:
	}
	if channel.IsClosed(r.withdrawn) || !inside.shut.Load() {
		reset(c.TCPConn)
	}
}

// awaitAnswer waits for done on behalf of a client that has sent all that it will.
//
// Such a client may be reading, or may have closed its socket: TCP shows the difference only
// when a keep-alive probe is reset, a minute later. So while others wait for a slot, one
// whose answer makes no progress is taken to be gone.
func (s *server) awaitAnswer(c *client, done <-chan struct{}, progress *atomic.Int64) {
	check := time.NewTicker(abandonedCheck)
	defer check.Stop()
	for before := progress.Load(); ; before = progress.Load() {
		select {
		case <-done:
			return
		case <-s.finishing:
			return
		case <-check.C:
			if disconnected(c.TCPConn) || s.waiting.Load() > 0 && progress.Load() == before {
				return
			}
		}
	}
}
