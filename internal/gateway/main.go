package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/channel"
	"github.com/cgrun/cgrun/internal/gateway/policy"
	"github.com/cgrun/cgrun/internal/gateway/protocol"
	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/internal/linux/reexec"
	"github.com/cgrun/cgrun/internal/linux/sigaction"
	"github.com/cgrun/cgrun/internal/linux/threads"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

const (
	maxProcessors = 4
	// memoryTarget makes the garbage collector work harder before the heap passes it.
	memoryTarget = 192 << 20
)

type controllerConn = fdpass.Conn[protocol.Notice, protocol.Order]

// Init becomes a gateway, and never returns, if this process was started as one.
func Init() {
	if !reexec.Is(protocol.Role) {
		return
	}
	reexec.ExitUnlessOwnCaller(protocol.ControllerFD, protocol.InitFD)
	if err := run(); err != nil && !errors.Is(err, io.EOF) {
		fmt.Fprintln(os.Stderr, err)
		syscall.Exit(1)
	}
	// The host program's exit hooks are not this process's business.
	syscall.Exit(0)
}

func run() error {
	// The stop of a service signals all its processes, while the command may still need
	// its network to shut down.
	sigaction.Discard()
	// net/http logs what peers do wrong, without a bound. Stderr is for the cause of a crash.
	log.SetOutput(io.Discard)
	controller, err := fdpass.New[protocol.Notice, protocol.Order](protocol.ControllerFD)
	if err != nil {
		return err
	}
	sandbox, err := newNamespace(protocol.InitFD)
	if err != nil {
		return err
	}
	if err := cmp.Or(reexec.Begin(protocol.Role), becomeUndumpable()); err != nil {
		return err
	}
	order, published, err := controller.Receive()
	if err != nil {
		return err
	}
	if order.Setup == nil || len(published) != len(order.Setup.Publish) {
		return errors.New("the first order is not a setup")
	}
	setup := *order.Setup
	for _, variable := range setup.Env {
		name, value, _ := strings.Cut(variable, "=")
		_ = os.Setenv(name, value)
	}
	if err := becomeUser(setup.User); err != nil {
		return err
	}
	s, err := newServer(setup)
	if err != nil {
		return err
	}
	if err := controller.Send(protocol.Notice{Ready: &protocol.Ready{Authority: s.secrets.Authority()}}); err != nil {
		return err
	}
	go s.denials.announce(controller)
	go s.attach(sandbox, controller, published)
	err = s.obey(controller)
	if !channel.IsClosed(s.finishing) {
		s.finish(0)
	}
	return err
}

func becomeUndumpable() error {
	return os.NewSyscallError("prctl PR_SET_DUMPABLE", unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
}

// becomeUser gives up root, and with it the two capabilities that were kept for this.
func becomeUser(user *pidfdgroup.Credential) error {
	if user == nil {
		return nil
	}
	// A change of user resets the flag to the host's fs.suid_dumpable.
	if err := cmp.Or(syscall.Setgroups(user.Groups), syscall.Setgid(user.GID), syscall.Setuid(user.UID), becomeUndumpable()); err != nil {
		return fmt.Errorf("become uid %d: %w", user.UID, err)
	}
	// It also clears the signal that wakes a stopped gateway when the controller dies.
	return unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGCONT), 0, 0, 0)
}

// attach opens every way out of the sandbox, lets its init go on, and opens the ways in.
func (s *server) attach(sandbox *namespace, controller *controllerConn, published []*os.File) {
	var attached protocol.Attached
	err := s.listenInside(sandbox)
	if err == nil && s.setup.ProxyPort != 0 {
		if err := s.carryAnyTCP(sandbox); err != nil {
			attached.ProxyOnly = err.Error()
		}
	}
	if err == nil {
		_ = controller.Send(protocol.Notice{Attached: &attached})
	}
	sandbox.release(err)
	runtime.GOMAXPROCS(min(runtime.NumCPU(), maxProcessors))
	debug.SetMemoryLimit(memoryTarget)
	// The command may use up a limit on processes that the gateway shares with it.
	threads.Reserve(2 * maxProcessors)
	for i, file := range published {
		if listener, err := net.FileListener(file); err == nil {
			s.publish(listener.(*net.TCPListener), func() (*net.TCPConn, error) { return sandbox.dial(s.setup.Publish[i].Port) })
		}
	}
	fdpass.CloseAll(published)
}

// listenInside opens the proxy and the forwarded ports.
func (s *server) listenInside(sandbox *namespace) error {
	if s.setup.ProxyPort == 0 {
		return nil
	}
	l, err := sandbox.listen(netip.AddrPortFrom(loopback4, s.setup.ProxyPort), false)
	if err != nil {
		return fmt.Errorf("listen for the proxy: %w", err)
	}
	s.serve(l, s.serveProxy)
	for _, f := range s.setup.Forward {
		for _, loopback := range []netip.Addr{loopback4, loopback6} {
			if l, err := sandbox.listen(netip.AddrPortFrom(loopback, f.Port), false); err == nil {
				s.serve(l, func(c *client) { s.tunnel(c, f.To, s.dialForwarded) })
			} else if loopback.Is4() { // The host may lack IPv6.
				return fmt.Errorf("listen on the forwarded port %d: %w", f.Port, err)
			}
		}
	}
	return nil
}

// obey carries out the controller's orders until the last one.
func (s *server) obey(controller *controllerConn) error {
	for {
		order, _, err := controller.Receive()
		if err != nil {
			return err
		}
		traffic := protocol.Traffic{Order: order.Number}
		if order.Rules != nil {
			rules, err := policy.ParseRules(*order.Rules)
			if err == nil {
				err = s.setRules(rules)
			}
			if err != nil {
				traffic.Refused = err.Error()
			}
		}
		if order.Finish != nil {
			traffic.Undelivered = s.finish(*order.Finish)
		}
		traffic.Hosts = s.traffic.report()
		s.denials.send(controller)
		if err := controller.Send(protocol.Notice{Traffic: &traffic}); err != nil || order.Finish != nil {
			return err
		}
	}
}
