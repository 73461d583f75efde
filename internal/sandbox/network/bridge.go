// Package network connects a sandbox's network namespace to the gateway.
//
// Outside the sandbox, a [Bridge] checks the policy, starts the gateway, changes its rules and
// ends it. Inside, the init makes the gateway's sockets with [ServeSockets]. No traffic passes
// through either.
package network

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/gateway/policy"
	"github.com/cgrun/cgrun/internal/gateway/protocol"
	"github.com/cgrun/cgrun/internal/gateway/secret"
	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
)

// firstProxyPort is the proxy's port in the sandbox, unless a forwarded or published port has
// that number. Then it is the next free one.
const firstProxyPort = 3128

// Settings is what the sandbox's init must do for the network.
type Settings struct {
	// Bridged means that the init must call ServeSockets.
	Bridged bool `json:",omitempty"`
	// CloseAbstract means that the init must call CloseAbstractSockets.
	CloseAbstract bool `json:",omitempty"`
}

// A Bridge is the caller's side of a sandbox's gateway. Call Open, Start and Close in that
// order. Between the last two, any goroutine may call its other methods.
type Bridge struct {
	hostNetwork bool
	hostname    string
	settings    Settings
	setup       protocol.Setup

	// forGateway has the gateway's socket to the init, and then the published ports'
	// listeners, from Open until Start.
	forGateway []*os.File
	// gateway is nil until Start, and stays so if the sandbox needs none.
	gateway *gatewayProcess
	account account
}

// New checks a policy and the caller's own proxy settings, and opens nothing. The gateway's
// denials call the fields of the policy what names says. hostname is the sandbox's, or empty
// for the host's.
func New(p Policy, secrets secret.Config, hostname string, names fault.Names) (*Bridge, error) {
	parsed, err := p.parse()
	if err != nil {
		return nil, err
	}
	b := &Bridge{
		hostNetwork: p.Host, hostname: hostname, account: account{rules: parsed.rules},
		setup: protocol.Setup{Names: names, Secrets: secrets, Rules: parsed.rules.Strings(), Forward: parsed.forwarded, Publish: parsed.published},
	}
	if len(parsed.rules)+len(parsed.forwarded) > 0 {
		if b.setup.Upstream, err = policy.UpstreamFromEnvironment(); err != nil && len(parsed.rules) > 0 {
			return nil, invalid(fault.AllowHosts, err)
		}
		for b.setup.ProxyPort = firstProxyPort; parsed.usesPort(b.setup.ProxyPort); {
			b.setup.ProxyPort++
		}
		if hostname == "" {
			b.hostname, _ = os.Hostname()
		}
	}
	b.settings.Bridged = b.LeadsOut() || len(parsed.published) > 0
	b.settings.CloseAbstract = b.hostNetwork && canCloseAbstractSockets()
	return b, nil
}

// Settings returns what the sandbox's init must do.
func (b *Bridge) Settings() Settings { return b.settings }

// LeadsOut reports whether connections can leave the sandbox through the gateway.
func (b *Bridge) LeadsOut() bool { return b.setup.ProxyPort != 0 }

// Files returns, by path, the files that point the sandbox's programs at the gateway's resolver.
func (b *Bridge) Files() map[string]string {
	if !b.LeadsOut() {
		return nil
	}
	hosts := "127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n"
	if own := b.ownName(); own != "" {
		hosts += "127.0.0.1 " + own + "\n"
	}
	// Without a search list, a resolver takes the domain of the host's name for one.
	return map[string]string{"/etc/hosts": hosts, "/etc/resolv.conf": "nameserver " + protocol.ResolverAddress + "\nsearch .\n"}
}

// ownName is the name by which the sandbox's programs reach each other, unless a rule wants
// that name to lead to the host.
func (b *Bridge) ownName() string {
	t, err := policy.ParseTarget(b.hostname)
	if err != nil || t.Port != 0 || b.names(t.Host) {
		return ""
	}
	return t.Host
}

// names reports whether a rule is for exactly that host.
func (b *Bridge) names(host string) bool {
	return slices.ContainsFunc(b.account.currentRules(), func(r policy.Rule) bool { return r.Host == host })
}

// Variables returns the environment that points the usual clients at the proxy.
func (b *Bridge) Variables() []string {
	if !b.LeadsOut() {
		return nil
	}
	// These are the sandbox itself, unless a rule asks for the host's.
	direct := slices.DeleteFunc([]string{"localhost", "127.0.0.1", "::1", "0.0.0.0", protocol.OwnAddress, b.ownName()},
		func(host string) bool { return host == "" || b.names(host) })
	env := []string{"NODE_USE_ENV_PROXY=1"}
	set := func(name, value string) { env = append(env, name+"="+value, strings.ToUpper(name)+"="+value) }
	for _, name := range []string{"http_proxy", "https_proxy", "all_proxy"} {
		set(name, "http://127.0.0.1:"+strconv.Itoa(int(b.setup.ProxyPort)))
	}
	set("no_proxy", strings.Join(direct, ","))
	return env
}

// Open listens on the published ports. It returns the socket for the init's ServeSockets, or
// nil if the sandbox needs no gateway.
func (b *Bridge) Open() (*os.File, error) {
	if !b.settings.Bridged {
		return nil, nil //nolint:nilnil // Most sandboxes need no socket.
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	forInit := os.NewFile(uintptr(ends[0]), "gateway socket")
	b.forGateway = []*os.File{os.NewFile(uintptr(ends[1]), "init socket")}
	for _, pair := range b.setup.Publish {
		listener, err := listenOnHost(pair)
		if err != nil {
			fdpass.CloseAll(append(b.forGateway, forInit))
			return nil, err
		}
		b.forGateway = append(b.forGateway, listener)
	}
	return forInit, nil
}

func listenOnHost(pair policy.Publish) (*os.File, error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(pair.HostPort)})
	if err == nil {
		defer listener.Close()
		return listener.File()
	}
	code := report.CodeFailed
	if errors.Is(err, unix.EADDRINUSE) {
		code = report.CodeInUse
	} else if errors.Is(err, unix.EACCES) {
		code = report.CodePermission
	}
	return nil, fault.New(code, fault.Publish, fmt.Sprintf("%s: %v", fault.Publish.Is(pair.String()), err), "choose another port of the host with HOST_PORT:PORT")
}

// Start starts the gateway as a child of this process, and returns its PID, or 0 if the
// sandbox needs none. It does not wait, since the init does. user is the sandbox's, or nil for
// the caller. roots are as in secret.Config. The label is only for ps to show.
func (b *Bridge) Start(user *pidfdgroup.Credential, roots []byte, label string) (pid int, err error) {
	if !b.settings.Bridged {
		return 0, nil
	}
	defer fdpass.CloseAll(b.forGateway)
	b.setup.User, b.setup.Secrets.Roots = user, roots
	for _, name := range []string{"SSL_CERT_FILE", "SSL_CERT_DIR"} {
		if value := os.Getenv(name); value != "" {
			b.setup.Env = append(b.setup.Env, name+"="+value)
		}
	}
	if b.gateway, err = startGateway(b.setup, label, b.forGateway[0], b.forGateway[1:], &b.account); err != nil {
		return 0, fault.New(report.CodeFailed, fault.Sandbox, "cannot start the gateway: "+err.Error(), "")
	}
	return b.gateway.pid, nil
}

// Authority waits for the gateway to make the run's certificate authority, and returns its
// certificate as PEM.
func (b *Bridge) Authority() ([]byte, error) {
	select {
	case ready := <-b.gateway.ready:
		return ready.Authority, nil
	case <-b.gateway.silent:
	case <-time.After(answerWait):
	}
	b.gateway.end(0)
	return nil, fault.New(report.CodeFailed, fault.Secrets, "the gateway did not start: "+b.Report().GatewayError, "")
}
