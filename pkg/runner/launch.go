package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/run/standby"
	"github.com/cgrun/cgrun/internal/state/scratch"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// launch leaves every command at its gate, owned by both parties. After an
// error nothing has run.
func (p *Process) launch() (err error) {
	if err := p.openDestination(); err != nil {
		return err
	}
	var priming sync.WaitGroup
	defer priming.Wait()
	if p.spec.Sandbox != nil {
		p.primeAhead(&priming)
	}
	if err := p.resolve(); err != nil {
		return err
	}
	if p.spec.Sandbox == nil && p.placement != nil {
		prime(&priming, *p.placement)
	}
	if p.sandbox != nil {
		if err := p.sandbox.open(); err != nil {
			return err
		}
	}
	if p.streams, err = openStreams(p.spec, p); err != nil {
		return err
	}
	if p.spec.Subreaper {
		if p.orphanage, err = openOrphanage(); err != nil {
			return err
		}
	}
	if err := p.startStandby(); err != nil {
		return err
	}
	if err := p.createScope(); err != nil {
		return err
	}
	err = p.startSupervisor(p.scope != nil)
	// Seccomp may forbid clone3, and some kernels kill a child cloned out of a
	// cgroup that was once killed. The supervisor can migrate instead, slowly.
	if p.scope != nil && (errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) || errors.Is(err, errLostEarly)) {
		err = p.startSupervisor(false)
	}
	if err != nil {
		return err
	}
	p.orphanage.tend(p.link.pid)
	if err := p.adoptGroups(); err != nil || p.destination.Scratch == "" {
		return err
	}
	p.scratch, err = scratch.Hold(p.destination.Scratch)
	return err
}

// createScope makes the tree, where systemd does not.
func (p *Process) createScope() (err error) {
	if p.placement == nil || p.placement.Backend != scope.Direct {
		return nil
	}
	if p.scope, err = p.placement.Create(); err != nil {
		p.placement = nil
		return p.unlessWaived(err)
	}
	// Go starts a process by vfork, which would wait in the kernel for the thaw.
	if frozen, _ := p.scope.Root.Frozen(); frozen {
		return &report.Error{Cause: "the cgroup above " + p.scope.Root.Path() + " is frozen", Remedy: "thaw it, or choose another --cgroup-parent"}
	}
	return nil
}

var errLostEarly = errors.New("the supervisor was lost before the command started")

// startSupervisor returns once a supervisor is in the scope.
func (p *Process) startSupervisor(bornInside bool) error {
	conn, peer, err := fdpass.Pair[protocol.Request, protocol.Event]()
	if err != nil {
		return err
	}
	l := &link{conn: conn}
	var birthplace *scope.Cgroup
	if bornInside {
		birthplace = p.scope.Supervisor
	}
	err = l.spawn(p.spec.ID, peer, p.standby.Lifeline(), birthplace)
	_ = peer.Close()
	if err != nil {
		l.close()
		return err
	}
	// Once it has the plan, the supervisor may remove the scope and free its name.
	if p.scope != nil {
		p.standby.Identify(p.scope.Root.Dir())
	}
	plan, files, err := p.plan(!bornInside)
	if err == nil {
		err = conn.SendBy(p.clock.current().force, protocol.Request{Plan: plan}, files...)
	}
	p.setLink(l)
	if err != nil && !errors.Is(err, unix.EPIPE) && !errors.Is(err, unix.ECONNRESET) {
		return fmt.Errorf("cannot brief the supervisor: %w", err)
	}
	p.reserveThreads()
	p.rehearse()

	event, scopeFiles, err := p.expect(func(event protocol.Event) bool { return event.Placed != nil })
	if err == nil && event.Placed.Scope != nil {
		p.scope, err = scope.Import(*event.Placed.Scope, scopeFiles)
	}
	return err
}

func (p *Process) setLink(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropLink()
	p.link = l
	p.clock.change(func() { p.clock.interrupt = l.interruptAt })
	p.sendStop()
}

// dropLink closes the link and stops its timer. The caller holds mu.
func (p *Process) dropLink() {
	if p.link != nil {
		p.clock.change(func() {
			p.link.interruptAt(time.Time{})
			p.clock.interrupt = nil
		})
		p.link.close()
	}
}

// adoptGroups takes the controller's own copy of each group's pidfd.
func (p *Process) adoptGroups() error {
	event, files, err := p.expect(func(event protocol.Event) bool { return event.Ready != nil })
	if err != nil {
		return err
	}
	defer fdpass.CloseAll(files)
	if len(files) != len(event.Ready.Groups) || len(files) < len(p.spec.commands()) {
		return errors.New("the supervisor did not send a pidfd for every group")
	}
	event.Ready.Into(&p.result.Report)
	for i, group := range event.Ready.Groups {
		if err := p.owner.Adopt(group, files[i]); err != nil {
			return fmt.Errorf("cannot own the command: %w", err)
		}
		p.groups = append(p.groups, group)
	}
	return nil
}

// expect receives the next step of the launch.
func (p *Process) expect(wanted func(protocol.Event) bool) (protocol.Event, []*os.File, error) {
	event, files, err := p.link.conn.Receive()
	switch {
	case errors.Is(err, io.EOF):
		ctx, cancel := context.WithTimeout(context.Background(), p.clock.allow(forceTime))
		defer cancel()
		err = fmt.Errorf("%w: %s", errLostEarly, p.link.obituary(ctx))
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = errors.New("the supervisor did not start the command in time")
	case err != nil:
		err = fmt.Errorf("cannot hear the supervisor: %w", err)
	case event.Refused != nil:
		err = event.Refused
	case !wanted(event):
		err = errors.New("the supervisor spoke out of turn")
	default:
		return event, files, nil
	}
	fdpass.CloseAll(files)
	return event, nil, err
}

// release lets the commands run, and starts the clocks with the supervisor's.
func (p *Process) release() {
	if p.spec.Timeout > 0 {
		p.deadline = time.Now().Add(p.spec.Timeout)
	}
	if p.spec.OuterTimeout == 0 {
		p.clock.shorten(p.spec.outerTimeout())
	}
	p.clock.change(func() { p.clock.launch = bound{} })
	// From here on, it would be false to say that nothing has run.
	p.leave(standby.Order{})
	// A supervisor that does not get this is found out by what it does not say.
	_ = p.link.conn.SendBy(time.Now(), protocol.Request{Release: true})
}
