package sandbox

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

	"github.com/cgrun/cgrun/internal/gateway"
	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/pkg/report"
)

const (
	// firstProxyPort is in the sandbox's own network, where only a published
	// port can be in its way.
	firstProxyPort = 3128
	// connectTimeout bounds a connection to a server whose backlog is full.
	connectTimeout = 5 * time.Second
	// maxNetworkRules bounds the allowed hosts, and the published ports.
	maxNetworkRules = 1000
)

// A doorway is the only traffic between a sandbox's network and the host's:
// the proxy outward, and the published ports inward.
type doorway struct {
	network   Network
	settings  settings
	proxy     gateway.Proxy
	published []gateway.Publish

	stop    context.CancelFunc
	serving sync.WaitGroup
	// turn is held for each exchange on the link.
	turn sync.Mutex
	link *fdpass.Conn[socketOrder, string]
}

func newDoorway(policy Policy) (*doorway, error) {
	d := &doorway{network: policy.Network}
	if max(len(policy.AllowHosts), len(policy.Publish)) > maxNetworkRules {
		return nil, refuse(fmt.Sprintf("--allow-host and --publish take at most %d values each", maxNetworkRules), "")
	}
	for _, text := range policy.AllowHosts {
		rule, err := gateway.ParseRule(text)
		if err != nil {
			return nil, refuse("--allow-host: "+err.Error(), "")
		}
		d.proxy.Rules = append(d.proxy.Rules, rule)
	}
	for _, text := range policy.Publish {
		pair, err := gateway.ParsePublish(text)
		if err != nil {
			return nil, refuse("--publish: "+err.Error(), "")
		}
		if !slices.Contains(d.published, pair) {
			d.published = append(d.published, pair)
		}
	}
	if len(d.proxy.Rules) > 0 {
		var err error
		if d.proxy.Upstream, err = gateway.UpstreamFromEnvironment(); err != nil {
			return nil, refuse("--allow-host: "+err.Error(), "")
		}
		d.settings.ProxyPort = firstProxyPort
		for slices.ContainsFunc(d.published, func(p gateway.Publish) bool { return p.Port == d.settings.ProxyPort }) {
			d.settings.ProxyPort++
		}
	}
	d.settings.Link = len(d.proxy.Rules)+len(d.published) > 0
	d.settings.CloseAbstract = d.network == HostNetwork && canCloseAbstractSockets()
	return d, nil
}

// variables point the usual clients at the proxy.
func (d *doorway) variables() []string {
	if d.settings.ProxyPort == 0 {
		return nil
	}
	// Loopback is the sandbox's own, unless a rule asks for the host's.
	direct := slices.DeleteFunc([]string{"localhost", "127.0.0.1", "::1"}, func(host string) bool {
		return slices.ContainsFunc(d.proxy.Rules, func(r gateway.Rule) bool {
			named, _, err := net.SplitHostPort(r.String())
			return err == nil && named == host || strings.Trim(r.String(), "[]") == host
		})
	})
	env := []string{"NODE_USE_ENV_PROXY=1"}
	set := func(name, value string) { env = append(env, name+"="+value, strings.ToUpper(name)+"="+value) }
	for _, name := range []string{"http_proxy", "https_proxy", "all_proxy"} {
		set(name, "http://127.0.0.1:"+strconv.Itoa(int(d.settings.ProxyPort)))
	}
	set("no_proxy", strings.Join(direct, ","))
	return env
}

// open returns the init's end of the link, or nil if it needs none.
func (d *doorway) open() (*os.File, error) {
	if !d.settings.Link {
		return nil, nil //nolint:nilnil // Most sandboxes have no link.
	}
	link, peer, err := fdpass.Pair[socketOrder, string]()
	if err != nil {
		return nil, err
	}
	var listeners []net.Listener
	for _, pair := range d.published {
		listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(pair.HostPort)})
		if err != nil {
			for _, listener := range listeners {
				_ = listener.Close()
			}
			_, _ = link.Close(), peer.Close()
			return nil, refuse(fmt.Sprintf("--publish %v: %v", pair, err), "choose another port of the host with HOST_PORT:PORT")
		}
		listeners = append(listeners, listener)
	}
	ctx, stop := context.WithCancel(context.Background())
	d.link, d.stop = link, stop
	d.turn.Lock()
	d.serving.Go(func() { d.serveProxy(ctx) })
	for i, pair := range d.published {
		d.serving.Go(func() { gateway.Forward(ctx, listeners[i], func() (net.Conn, error) { return d.dial(pair.Port) }) })
	}
	return peer, nil
}

// serveProxy has the link's first turn. Without a listener there is no way out.
func (d *doorway) serveProxy(ctx context.Context) {
	_, files, _ := d.link.Receive()
	d.turn.Unlock()
	if len(files) == 0 {
		return
	}
	listener, err := net.FileListener(files[0])
	fdpass.CloseAll(files)
	if err == nil {
		d.proxy.Serve(ctx, listener)
	}
}

// dial tries both loopbacks, since a server on "localhost" may choose either.
func (d *doorway) dial(port uint16) (net.Conn, error) {
	conn, err := d.connect(unix.AF_INET, port)
	if errors.Is(err, unix.ECONNREFUSED) {
		return d.connect(unix.AF_INET6, port)
	}
	return conn, err
}

func (d *doorway) connect(family int, port uint16) (net.Conn, error) {
	socket, err := d.socket(family)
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

// socket waits as long as the sandbox is frozen; close ends the wait.
func (d *doorway) socket(family int) (*os.File, error) {
	d.turn.Lock()
	defer d.turn.Unlock()
	if err := d.link.Send(socketOrder{family}); err != nil {
		return nil, err
	}
	problem, files, err := d.link.Receive()
	if err != nil {
		return nil, err
	}
	if len(files) != 1 {
		fdpass.CloseAll(files)
		return nil, errors.New(problem)
	}
	return files[0], nil
}

func (d *doorway) close() {
	if d.link == nil {
		return
	}
	_ = d.link.Close()
	d.stop()
	d.serving.Wait()
}

func (d *doorway) report() report.Network {
	r := report.Network{Mode: string(NoNetwork), AbstractSocketsClosed: d.network != HostNetwork || d.settings.CloseAbstract}
	if d.network == HostNetwork {
		r.Mode = string(HostNetwork)
	}
	for _, rule := range d.proxy.Rules {
		r.Mode, r.AllowedHosts = "proxy", append(r.AllowedHosts, rule.String())
	}
	for _, pair := range d.published {
		r.Published = append(r.Published, pair.String())
	}
	r.Denied, r.DeniedTotal = d.proxy.Denied()
	return r
}
