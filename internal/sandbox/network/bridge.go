// Package network connects a sandbox's network namespace to the gateway.
//
// A socket stays in the namespace that it was made in, whoever holds it. So the
// sandbox's init makes sockets with [ServeSockets] and sends them out to a
// [Bridge], which hands them to the gateway. No traffic passes through the init.
package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/gateway"
	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/pkg/report"
)

const (
	// firstProxyPort is the proxy's port in the sandbox, unless a published port
	// has that number. Then it is the next free one.
	firstProxyPort = 3128
	// connectTimeout bounds a connection to a server whose backlog is full.
	connectTimeout = 5 * time.Second
	// maxNetworkRules bounds the allowed hosts, and the published ports.
	maxNetworkRules = 1000
)

// Policy is the part of a sandbox's policy that concerns the network.
type Policy struct {
	// Host shares the host's network. The other two fields are then empty.
	Host                bool
	AllowHosts, Publish []string
}

// Settings is what the sandbox's init must do for the network.
type Settings struct {
	// Bridged means that the init must call ServeSockets, with ProxyPort.
	Bridged   bool   `json:",omitempty"`
	ProxyPort uint16 `json:",omitempty"`
	// CloseAbstract means that the init must call CloseAbstractSockets.
	CloseAbstract bool `json:",omitempty"`
}

// A Bridge carries the only traffic between a sandbox's network and the host's:
// the proxy's connections outward, and those of the published ports inward.
type Bridge struct {
	hostNetwork bool
	settings    Settings
	proxy       gateway.Proxy
	published   []gateway.Publish

	stop    context.CancelFunc
	serving sync.WaitGroup
	// exchanging is held from each request on initConn until its answer.
	exchanging sync.Mutex
	initConn   *fdpass.Conn[socketRequest, string]
}

// Validate refuses a malformed host or port.
func (p Policy) Validate() error {
	_, err := parse(p)
	return err
}

func parse(policy Policy) (*Bridge, error) {
	b := &Bridge{hostNetwork: policy.Host}
	for field, count := range map[fault.Field]int{fault.AllowHosts: len(policy.AllowHosts), fault.Publish: len(policy.Publish)} {
		if count > maxNetworkRules {
			return nil, invalid(field, fmt.Errorf("at most %d values are allowed", maxNetworkRules))
		}
	}
	for _, text := range policy.AllowHosts {
		rule, err := gateway.ParseRule(text)
		if err != nil {
			return nil, invalid(fault.AllowHosts, err)
		}
		b.proxy.Rules = append(b.proxy.Rules, rule)
	}
	for _, text := range policy.Publish {
		pair, err := gateway.ParsePublish(text)
		if err != nil {
			return nil, invalid(fault.Publish, err)
		}
		if !slices.Contains(b.published, pair) {
			b.published = append(b.published, pair)
		}
	}
	return b, nil
}

// New checks a policy and the caller's own proxy settings, and opens nothing. The
// proxy's denials call the fields of the policy what names says.
func New(policy Policy, names fault.Names) (*Bridge, error) {
	b, err := parse(policy)
	if err != nil {
		return nil, err
	}
	b.proxy.Names = names
	if len(b.proxy.Rules) > 0 {
		if b.proxy.Upstream, err = gateway.UpstreamFromEnvironment(); err != nil {
			return nil, invalid(fault.AllowHosts, err)
		}
		b.settings.ProxyPort = firstProxyPort
		for slices.ContainsFunc(b.published, func(p gateway.Publish) bool { return p.Port == b.settings.ProxyPort }) {
			b.settings.ProxyPort++
		}
	}
	b.settings.Bridged = len(b.proxy.Rules)+len(b.published) > 0
	b.settings.CloseAbstract = b.hostNetwork && canCloseAbstractSockets()
	return b, nil
}

func invalid(field fault.Field, err error) error {
	return fault.New(report.CodeInvalid, field, field.String()+": "+err.Error(), "")
}

// Settings returns what the sandbox's init must do.
func (b *Bridge) Settings() Settings { return b.settings }

// Variables returns the environment that points the usual clients at the proxy.
func (b *Bridge) Variables() []string {
	if b.settings.ProxyPort == 0 {
		return nil
	}
	// Loopback is the sandbox's own, unless a rule asks for the host's.
	direct := slices.DeleteFunc([]string{"localhost", "127.0.0.1", "::1"}, func(host string) bool {
		return slices.ContainsFunc(b.proxy.Rules, func(r gateway.Rule) bool {
			named, _, err := net.SplitHostPort(r.String())
			return err == nil && named == host || strings.Trim(r.String(), "[]") == host
		})
	})
	env := []string{"NODE_USE_ENV_PROXY=1"}
	set := func(name, value string) { env = append(env, name+"="+value, strings.ToUpper(name)+"="+value) }
	for _, name := range []string{"http_proxy", "https_proxy", "all_proxy"} {
		set(name, "http://127.0.0.1:"+strconv.Itoa(int(b.settings.ProxyPort)))
	}
	set("no_proxy", strings.Join(direct, ","))
	return env
}

// Open starts the proxy and listens on the published ports. It returns the socket
// for the init's ServeSockets, or nil if the sandbox has neither.
func (b *Bridge) Open() (*os.File, error) {
	if !b.settings.Bridged {
		return nil, nil //nolint:nilnil // Most sandboxes need no socket.
	}
	initConn, peer, err := fdpass.Pair[socketRequest, string]()
	if err != nil {
		return nil, err
	}
	var listeners []net.Listener
	for _, pair := range b.published {
		listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(pair.HostPort)})
		if err != nil {
			for _, listener := range listeners {
				_ = listener.Close()
			}
			_, _ = initConn.Close(), peer.Close()
			code := report.CodeFailed
			if errors.Is(err, unix.EADDRINUSE) {
				code = report.CodeInUse
			} else if errors.Is(err, unix.EACCES) {
				code = report.CodePermission
			}
			return nil, fault.New(code, fault.Publish, fmt.Sprintf("%s: %v", fault.Publish.Is(pair.String()), err),
				"choose another port of the host with HOST_PORT:PORT")
		}
		listeners = append(listeners, listener)
	}
	ctx, stop := context.WithCancel(context.Background())
	b.initConn, b.stop = initConn, stop
	b.exchanging.Lock()
	b.serving.Go(func() { b.serveProxy(ctx) })
	for i, pair := range b.published {
		b.serving.Go(func() { gateway.Forward(ctx, listeners[i], func() (net.Conn, error) { return b.dial(pair.Port) }) })
	}
	return peer, nil
}

// serveProxy receives the init's first message, and then unlocks b.exchanging,
// which Open locked. If the message has no listener, the sandbox has no proxy.
func (b *Bridge) serveProxy(ctx context.Context) {
	_, files, _ := b.initConn.Receive()
	b.exchanging.Unlock()
	if len(files) == 0 {
		return
	}
	listener, err := net.FileListener(files[0])
	fdpass.CloseAll(files)
	if err == nil {
		b.proxy.Serve(ctx, listener)
	}
}

// dial tries both loopbacks, since a server on "localhost" may choose either.
func (b *Bridge) dial(port uint16) (net.Conn, error) {
	conn, err := b.connect(unix.AF_INET, port)
	if errors.Is(err, unix.ECONNREFUSED) {
		return b.connect(unix.AF_INET6, port)
	}
	return conn, err
}

func (b *Bridge) connect(family int, port uint16) (net.Conn, error) {
	socket, err := b.socket(family)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	fd, timeout := int(socket.Fd()), unix.NsecToTimeval(connectTimeout.Nanoseconds())
	if err := unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &timeout); err != nil {
		return nil, err
	}
	// With a timeout, a signal interrupts the wait but not the connection.
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Connect(fd, loopback(family, port))
	}
	if err != nil && !errors.Is(err, unix.EISCONN) {
		return nil, err
	}
	return net.FileConn(socket)
}

// socket asks the init for a socket. It waits for as long as the sandbox is
// frozen, or until Close.
func (b *Bridge) socket(family int) (*os.File, error) {
	b.exchanging.Lock()
	defer b.exchanging.Unlock()
	if err := b.initConn.Send(socketRequest{family}); err != nil {
		return nil, err
	}
	problem, files, err := b.initConn.Receive()
	if err != nil {
		return nil, err
	}
	if len(files) != 1 {
		fdpass.CloseAll(files)
		return nil, errors.New(problem)
	}
	return files[0], nil
}

// Close ends every connection, and waits until none is being served.
func (b *Bridge) Close() {
	if b.initConn == nil {
		return
	}
	_ = b.initConn.Close()
	b.stop()
	b.serving.Wait()
}

// Report returns the rules, and the denials so far.
func (b *Bridge) Report() report.Network {
	r := report.Network{Mode: "none", AbstractSocketsClosed: !b.hostNetwork || b.settings.CloseAbstract}
	if b.hostNetwork {
		r.Mode = "host"
	}
	for _, rule := range b.proxy.Rules {
		r.Mode, r.AllowedHosts = "proxy", append(r.AllowedHosts, rule.String())
	}
	for _, pair := range b.published {
		r.Published = append(r.Published, pair.String())
	}
	r.Denied, r.DeniedTotal = b.proxy.Denied()
	return r
}
