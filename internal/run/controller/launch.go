package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/internal/linux/threads"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/run/stdio"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

var rolesServed atomic.Bool

// AllowRuns says that this executable becomes a supervisor when it is started as one.
// Until then every run is refused, since the supervisor would run the program's main.
func AllowRuns() { rolesServed.Store(true) }

// resolve checks the spec and decides everything, but changes nothing on the host.
// early is the result of placeBeforeSandbox.
func (c *controller) resolve(early scope.Placement) (err error) {
	spec := c.spec
	if !rolesServed.Load() {
		return fault.New(report.CodeInvalid, fault.None, "this program cannot act as a supervisor", "call runner.Init first in main")
	}
	if spec.Open && len(spec.main().Args) > 0 {
		return fault.Invalid(fault.Command, "a run that is opened for steps has no command of its own")
	}
	scratch, err := c.recorder.nameScratch(spec)
	if err != nil {
		return err
	}
	if spec.Sandbox != nil {
		// A bundle says for itself whether it wants to see its cgroup.
		showCgroup := early.ShowsCeilings() || spec.Open || spec.AllowSteps || len(spec.NamedSidecars) > 0 || spec.Sandbox.Bundle != ""
		if c.sandbox, err = prepareSandbox(spec, scratch, showCgroup, &c.recorder.result.Report); err != nil {
			return err
		}
		// A bundle may have brought its own command and user.
		c.recorder.describe(spec)
	}
	if len(spec.main().Args) == 0 && !spec.Open {
		return fault.Invalid(fault.Command, "no command to run")
	}
	if err := cmp.Or(spec.Validate(), spec.User.CheckPermitted()); err != nil {
		return err
	}
	spec.completeCommands(scratch)
	return c.unlessWaived(c.tree.place(spec.scopeOptions()))
}

// unlessWaived drops an error that only says that the cgroup layer is missing, if the
// spec allows that.
func (c *controller) unlessWaived(err error) error {
	if c.spec.AllowNoCgroup && errors.Is(err, scope.ErrUnavailable) {
		return nil
	}
	return err
}

// launch leaves every command waiting at its gate, owned by both the supervisor and
// the controller. After an error nothing has run.
func (c *controller) launch(ctx context.Context) (err error) {
	if err := c.recorder.open(c.spec); err != nil {
		return err
	}
	if c.snapshots, err = prepareSnapshots(ctx, c.spec); err != nil {
		return err
	}
	if err := c.snapshots.createStore(); err != nil {
		return err
	}
	var priming sync.WaitGroup
	defer priming.Wait()
	// Planning a sandbox takes a while, which the kernel's wait can overlap.
	early := c.spec.placeBeforeSandbox()
	primeMigration(&priming, early)
	c.recorder.warn(c.service.listen(c.spec))
	if err := c.resolve(early); err != nil {
		return err
	}
	if err := c.snapshots.takeFirst(&c.recorder.result.Report, c.deadline, c.stop); err != nil {
		return err
	}
	c.service.adapt(c.spec, c.tree.placement)
	if c.spec.Sandbox == nil && c.tree.placement != nil {
		primeMigration(&priming, *c.tree.placement)
	}
	if err := c.sandbox.open(); err != nil {
		return err
	}
	if c.streams, err = stdio.Open(c.spec.streamOptions(), c.deadline, c.stop); err != nil {
		return err
	}
	c.recorder.noteStreams(c.streams)
	c.recorder.destination.ControlSocket = c.steps.listen(c.spec.ID)
	if c.spec.Subreaper {
		if c.orphans, err = startOrphanReaper(); err != nil {
			return err
		}
	}
	if err := c.recorder.startStandby(c.spec, c.tree.placement, c.orphans); err != nil {
		return err
	}
	if err := c.unlessWaived(c.tree.createScope()); err != nil {
		return err
	}
	if err := c.sandbox.startGateway(c.spec.ID, c.orphans); err != nil {
		return err
	}
	err = c.startSupervisor(c.tree.scope != nil)
	// Seccomp may forbid clone3, and some kernels kill a child that is cloned out of a
	// cgroup that was once killed. The supervisor can then move in by itself, more slowly.
	if c.tree.scope != nil && (errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) || errors.Is(err, errLostEarly)) {
		err = c.startSupervisor(false)
	}
	if err != nil {
		return err
	}
	c.orphans.spare(c.supervisor.pid)
	c.orphans.reapInBackground()
	if err := c.adoptGroups(); err != nil {
		return err
	}
	return cmp.Or(c.recorder.takeUnit(c.spec, c.tree), c.recorder.holdScratch())
}

// primeMigration starts the kernel's wait for the supervisor's move into a systemd
// scope, so that the wait overlaps the rest of the launch.
func primeMigration(priming *sync.WaitGroup, placement scope.Placement) {
	if placement.Backend == scope.Systemd {
		priming.Go(placement.Prime)
		// With one processor, the goroutine would otherwise not start until this one blocks.
		runtime.Gosched()
	}
}

// startSupervisor returns once a supervisor is in the scope. With bornInside, it is
// cloned straight into the cgroup that the controller made for it.
func (c *controller) startSupervisor(bornInside bool) error {
	var birthplace *scope.Cgroup
	if bornInside {
		birthplace = c.tree.scope.Supervisor
	}
	supervisor, err := spawnSupervisor(c.spec.ID, c.recorder.lifeline(), birthplace)
	if err != nil {
		return err
	}
	// Once it has the plan, the supervisor may remove the scope and free its name.
	c.recorder.identifyScope(c.tree.root())
	plan, files, err := c.newPlan(!bornInside)
	if err == nil {
		err = supervisor.conn.SendBy(c.deadline.ForceAt(), protocol.Request{Plan: plan}, files...)
	}
	c.supervisor.close()
	c.supervisor = supervisor
	supervisor.bindTo(c.deadline, c.stop)
	// If the supervisor has died, expect says how.
	if err != nil && !errors.Is(err, unix.EPIPE) && !errors.Is(err, unix.ECONNRESET) {
		return fmt.Errorf("cannot send the supervisor its plan: %w", err)
	}
	c.reserveThreads()

	event, scopeFiles, err := supervisor.expect(func(event protocol.Event) bool { return event.Placed != nil })
	if err == nil && event.Placed.Scope != nil {
		c.tree.scope, err = scope.Import(*event.Placed.Scope, scopeFiles)
	}
	return err
}

// reserveThreads makes now the threads that a program which exists for this one run
// will need, in case the command uses up a limit on processes that they share.
func (c *controller) reserveThreads() {
	// The poller, control, its watch on the leader, and the orphan reaper.
	const own = 4
	if c.spec.Subreaper {
		threads.Reserve(own + c.streams.Goroutines() + c.sandbox.goroutines())
	}
}

// adoptGroups takes the controller's own copy of each group's pidfd.
func (c *controller) adoptGroups() error {
	event, pidfds, err := c.supervisor.expect(func(event protocol.Event) bool { return event.Ready != nil })
	if err != nil {
		return err
	}
	defer fdpass.CloseAll(pidfds)
	if len(pidfds) != len(event.Ready.Groups) || len(pidfds) < len(c.spec.Commands) {
		return errors.New("the supervisor did not send a pidfd for every group")
	}
	event.Ready.Into(&c.recorder.result.Report)
	return c.tree.adopt(event.Ready.Groups, pidfds)
}
