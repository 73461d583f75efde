package gateway

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/channel"
	"github.com/cgrun/cgrun/internal/gateway/policy"
	"github.com/cgrun/cgrun/internal/gateway/protocol"
	"github.com/cgrun/cgrun/internal/gateway/secret"
)

const (
	// maxConnections bounds the clients that are served at once. Further ones wait in
	// their listener's queue.
	maxConnections = 1024
	// acceptPause is how long to hold off after a failure, as when the process has run
	// out of descriptors. No event says that one has become free.
	acceptPause = 100 * time.Millisecond
)

// server is the state of a gateway.
type server struct {
	setup protocol.Setup
	// resolver looks names up. Nil is the host's.
	resolver  *net.Resolver
	transport *http.Transport
	standIns  standIns
	traffic   traffic
	denials   *denials
	secrets   *secret.Keeper
	// intercepted has a value for each request that is under way to a host with a secret.
	intercepted chan struct{}
	// redirect is nil unless any TCP client can be carried.
	redirect atomic.Pointer[redirect]

	// slots has a value for each client, and waiting counts those that wait for a slot.
	slots   chan struct{}
	waiting atomic.Int32
	// finishing is closed once the sandbox is empty.
	finishing chan struct{}
	// busy counts the listeners in the sandbox and their clients.
	busy sync.WaitGroup

	mu        sync.Mutex
	rules     policy.Rules
	listeners []*net.TCPListener
	clients   map[*client]struct{}
	remotes   map[*remote]struct{}
}

func newServer(setup protocol.Setup) (*server, error) {
	rules, err := policy.ParseRules(setup.Rules)
	s := &server{
		setup: setup, rules: rules, denials: newDenials(), slots: make(chan struct{}, connectionLimit()), finishing: make(chan struct{}),
		clients: map[*client]struct{}{}, remotes: map[*remote]struct{}{},
	}
	s.transport, s.intercepted = s.newTransport(), make(chan struct{}, maxIntercepted)
	if err == nil {
		s.secrets, err = secret.NewKeeper(setup.Secrets)
	}
	return s, err
}

// connectionLimit is lower than maxConnections if the process may not open two descriptors
// for each, and some more.
func connectionLimit() int {
	const others = 200
	var files unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files)
	return max((int(min(files.Cur, 2*maxConnections+others))-others)/2, 8)
}

func (s *server) currentRules() policy.Rules {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rules
}

// setRules replaces the rules, and cuts the connections that the new ones do not allow.
func (s *server) setRules(rules policy.Rules) error {
	if redirect := s.redirect.Load(); redirect != nil {
		if err := redirect.addAddresses(rules); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rules = rules
	for r := range s.remotes {
		if !r.allowedBy(rules) {
			r.cut()
		}
	}
	return nil
}

// A client is a connection from the sandbox, or from the host to a published port.
type client struct {
	*net.TCPConn
	// free gives back the slot. It may be called again.
	free func()
	// sendingTo names the host to which the client's data has yet to be passed on, if any.
	sendingTo atomic.Pointer[string]
}

func (c *client) Close() error {
	defer c.free()
	return c.TCPConn.Close()
}

// admit waits for a slot.
func (s *server) admit(conn *net.TCPConn) *client {
	s.waiting.Add(1)
	s.slots <- struct{}{}
	s.waiting.Add(-1)
	s.mu.Lock()
	defer s.mu.Unlock()
	c := &client{TCPConn: conn}
	s.clients[c] = struct{}{}
	c.free = sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.clients, c)
		<-s.slots
	})
	return c
}

// serve gives each client of a listener in the sandbox to handle, on a goroutine of its
// own. finish waits until they are all closed.
func (s *server) serve(l *net.TCPListener, handle func(*client)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if channel.IsClosed(s.finishing) {
		return
	}
	s.listeners = append(s.listeners, l)
	s.busy.Go(func() {
		for {
			switch conn, err := l.AcceptTCP(); {
			case errors.Is(err, os.ErrDeadlineExceeded):
				// A client may have sent its data and gone while it waited in the queue.
				if !hasQueuedClient(l) {
					return
				}
				_ = l.SetDeadline(time.Time{})
			case err != nil:
				time.Sleep(acceptPause)
			default:
				c := s.admit(conn)
				s.busy.Add(1)
				free := c.free
				c.free = sync.OnceFunc(func() { free(); s.busy.Done() })
				go handle(c)
				if channel.IsClosed(s.finishing) && !hasQueuedClient(l) {
					return
				}
			}
		}
	})
}

func hasQueuedClient(l *net.TCPListener) bool {
	// For a listener, Unacked is the length of its queue.
	info, err := tcpInfo(l)
	return err == nil && info.Unacked > 0
}

// finish waits until all that the sandbox wrote has been passed to the kernel, which goes on
// sending after this process is gone. If that takes longer than wait, it resets the
// connections, so that no server takes a part for the whole, and returns their hosts.
func (s *server) finish(wait time.Duration) (undelivered []string) {
	s.mu.Lock()
	close(s.finishing)
	for _, l := range s.listeners {
		_ = l.SetDeadline(time.Unix(1, 0))
	}
	s.mu.Unlock()

	ctx, delivered := context.WithTimeout(context.Background(), wait)
	go func() {
		defer delivered()
		s.busy.Wait()
	}()
	<-ctx.Done()

	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.clients {
		if host := c.sendingTo.Load(); host != nil {
			undelivered = append(undelivered, *host)
		}
	}
	for r := range s.remotes {
		if slices.Contains(undelivered, r.target.Host) {
			r.cut()
		}
	}
	slices.Sort(undelivered)
	return undelivered
}
