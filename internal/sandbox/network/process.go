package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/gateway/protocol"
	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/internal/linux/reexec"
	"github.com/cgrun/cgrun/pkg/report"
)

const (
	// maxNotice bounds a message from the gateway, which may run as another user.
	maxNotice = 1 << 20
	// leastWait is how long a gateway has to answer, and then to die, even past a deadline.
	leastWait = time.Second
)

var errEnded = errors.New("it has ended")

// gatewayProcess is a running gateway.
type gatewayProcess struct {
	pid     int
	process *pidfd.Handle
	stderr  *os.File
	conn    *fdpass.Conn[protocol.Order, protocol.Notice]
	account *account
	ready   chan protocol.Ready

	// asking is held from each order until its answer, and orders counts them.
	asking sync.Mutex
	orders int
	// answers has the latest answer. silent is closed when no more can come.
	answers chan protocol.Traffic
	silent  chan struct{}

	ending   sync.Once
	evidence report.Layer
}

func startGateway(setup protocol.Setup, label string, initSocket *os.File, published []*os.File, a *account) (*gatewayProcess, error) {
	conn, peer, err := fdpass.Pair[protocol.Order, protocol.Notice]()
	if err != nil {
		return nil, err
	}
	defer peer.Close()
	conn.Limit(maxNotice, 1)
	g := &gatewayProcess{conn: conn, account: a, ready: make(chan protocol.Ready, 1), answers: make(chan protocol.Traffic, 1), silent: make(chan struct{})}
	if g.stderr, err = reexec.MemoryFile("gateway"); err == nil {
		err = withoutCapabilities(setup.User != nil, func() (err error) {
			// A gateway that was stopped must wake to see that its controller is gone.
			g.pid, g.process, err = reexec.Start([]string{protocol.Role, label}, "/", []*os.File{g.stderr, peer, initSocket},
				syscall.SysProcAttr{Pdeathsig: unix.SIGCONT})
			return err
		})
	}
	if err != nil {
		_, _ = conn.Close(), g.stderr.Close()
		return nil, err
	}
	// If this fails the gateway has died, which the init finds out.
	_ = conn.Send(protocol.Order{Setup: &setup}, published...)
	go g.listen()
	return g, nil
}

// withoutCapabilities calls start on a thread whose children get no capability, even as root.
// With mayChangeUser they keep the two that it takes to become another user.
func withoutCapabilities(mayChangeUser bool, start func() error) error {
	result := make(chan error)
	go func() {
		// The thread cannot get its capabilities back, so it stays locked and ends with this
		// goroutine. Go never ends the main thread, so that one is kept busy instead.
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			defer runtime.UnlockOSThread()
			result <- withoutCapabilities(mayChangeUser, start)
			return
		}
		header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
		err := unix.Capget(&header, &sets[0])
		kept := sets[0].Permitted & (1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID)
		if !mayChangeUser {
			kept = 0
		}
		sets = [2]unix.CapUserData{{Effective: kept, Permitted: kept}}
		// Without no_new_privs, an exec would give root all capabilities again.
		if err := cmp.Or(err, unix.Capset(&header, &sets[0]), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)); err != nil {
			result <- fmt.Errorf("drop capabilities: %w", err)
			return
		}
		result <- start()
	}()
	return <-result
}

func (g *gatewayProcess) listen() {
	defer close(g.silent)
	defer g.conn.DropPartial()
	for {
		notice, files, err := g.conn.Receive()
		if err != nil {
			g.account.change(func(n *report.Network) { n.GatewayError = errEnded.Error() })
			return
		}
		fdpass.CloseAll(files)
		g.account.take(notice)
		if notice.Ready != nil && len(g.ready) == 0 {
			g.ready <- *notice.Ready
		}
		if notice.Traffic != nil {
			select {
			case <-g.answers: // Its asker has given up.
			default:
			}
			g.answers <- *notice.Traffic
		}
	}
}

// ask sends an order, and waits until the answer is in the account.
func (g *gatewayProcess) ask(order protocol.Order, wait time.Duration) error {
	timer, deadline := time.NewTimer(wait), time.Now().Add(wait)
	defer timer.Stop()
	g.asking.Lock()
	defer g.asking.Unlock()
	g.orders++
	order.Number = g.orders
	if err := g.conn.SendBy(deadline, order); err != nil {
		return errEnded
	}
	for {
		select {
		case answer := <-g.answers:
			if answer.Order != order.Number {
				continue
			} else if answer.Refused != "" {
				return errors.New(answer.Refused)
			}
			return nil
		case <-g.silent:
			if len(g.answers) == 0 {
				return errEnded
			}
		case <-timer.C:
			return errors.New("it does not answer")
		}
	}
}

// end lets the gateway deliver what it holds, then kills and reaps it.
func (g *gatewayProcess) end(within time.Duration) report.Layer {
	g.ending.Do(func() {
		// Someone may have stopped it. It has most of the time for the delivery, and the rest
		// to say how that went.
		_ = g.process.Signal(unix.SIGCONT)
		delivery := min(DeliveryWait, within*2/3)
		failure := g.ask(protocol.Order{Finish: &delivery}, max(within, leastWait))
		ctx, cancel := context.WithTimeout(context.Background(), leastWait)
		defer cancel()
		_ = g.process.Signal(unix.SIGKILL)
		_ = g.process.Wait(ctx)

		g.evidence.State = report.Populated
		if exited, err := g.process.Exited(); err != nil {
			g.evidence = report.Layer{State: report.Unknown, Error: err.Error()}
		} else if exited {
			g.evidence.State = report.Empty
		}
		_ = g.conn.Close()
		<-g.silent
		g.account.change(func(n *report.Network) {
			if n.GatewayError = ""; failure != nil {
				n.GatewayError = g.describeLoss(failure)
			}
		})
		_ = g.stderr.Close()
		g.process.Discard()
	})
	return g.evidence
}

// describeLoss says how a gateway ended that gave no last answer.
func (g *gatewayProcess) describeLoss(failure error) string {
	how := failure.Error()
	if status, reaped, _ := g.process.Reap(); errors.Is(failure, errEnded) && reaped && status.Signaled() {
		how = "it was killed by " + units.SignalName(status.Signal())
	}
	start := make([]byte, 256)
	if n, _ := g.stderr.ReadAt(start, 0); n > 0 {
		how += ": " + strings.Join(strings.Fields(string(start[:n])), " ")
	}
	return how
}
