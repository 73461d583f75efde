package supervisor

import (
	"context"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/sandbox/launch"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
)

// sandboxed starts the commands as children of a sandbox's init.
type sandboxed struct {
	*supervisor
	instance *launch.Instance
	terminal bool
	// initSilent is closed once the init has no more to say. It is nil until the
	// first collect, which comes after the last release.
	initSilent chan struct{}

	mu       sync.Mutex
	statuses map[pidfdgroup.Group]syscall.WaitStatus
	hungUp   []*report.Process
}

func newSandbox(s *supervisor) launcher {
	return &sandboxed{supervisor: s, statuses: map[pidfdgroup.Group]syscall.WaitStatus{}}
}

func (b *sandboxed) start(commands []pidfdgroup.Command) (err error) {
	gatewaySocket := b.files.Take(b.plan.Sandbox.GatewaySocket)
	defer gatewaySocket.Close()
	like := commands[0]
	b.terminal = like.Terminal != nil
	// bwrap is born in the payload, so that the sandbox's cgroup namespace has every leaf
	// into which the init will start a command or a step.
	like.Cgroup = directoryOf(b.tree.Cgroup)
	if b.instance, err = launch.Launch(&b.owner, b.plan.Sandbox.Plan, gatewaySocket, like); err != nil {
		return err
	}
	b.tree.Carriers = append(b.tree.Carriers, b.instance.Group())
	if err := b.reaper.Spare(b.instance.Group().PID); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), b.plan.LaunchTimeout)
	defer cancel()
	if err := b.instance.Open(ctx); err != nil {
		return err
	}
	if socket := b.files.Take(b.plan.Sandbox.StepSocket); socket != nil {
		defer socket.Close()
		if err := b.instance.Listen(ctx, socket, b.plan.Sandbox.StepSocketPath); err != nil {
			return err
		}
	}
	for i, command := range commands {
		group, err := b.startInLeaf(ctx, i, command)
		if err != nil {
			return err
		}
		b.tree.Groups, b.tree.OwnPIDs = append(b.tree.Groups, group), []int{group.Parent}
	}
	return nil
}

func (b *sandboxed) startInLeaf(ctx context.Context, i int, command pidfdgroup.Command) (pidfdgroup.Group, error) {
	leaf, err := b.newLeaf(i)
	if err != nil {
		return pidfdgroup.Group{}, err
	}
	if user := b.plan.Credential; user != nil && leaf != nil {
		revoke, err := b.scope.Admit(leaf, user.UID, true)
		if err != nil {
			return pidfdgroup.Group{}, err
		}
		defer revoke()
	}
	command.Cgroup = directoryOf(leaf)
	return b.instance.Start(ctx, command)
}

func (b *sandboxed) serveSteps(socket *os.File) {
	// If the init is gone, the controller finds the socket closed.
	_ = b.instance.ServeSteps(socket)
	_ = socket.Close()
}

// allowSandboxToExit lets the init of a run without a command exit with its last child.
func (s *supervisor) allowSandboxToExit() {
	if b, ok := s.launcher.(*sandboxed); ok && s.plan.Open {
		_ = b.instance.AllowExit() // An init that does not get this is killed with the rest.
	}
}

func (b *sandboxed) holdGates() {
	_ = b.instance.HoldGates() // If the init is gone, no sidecar can start.
}

func (b *sandboxed) release(ctx context.Context, i int) error {
	return b.instance.Release(ctx, b.tree.Groups[i])
}

func (b *sandboxed) collect() {
	if b.instance == nil {
		return
	}
	if b.initSilent == nil {
		b.initSilent = make(chan struct{})
		go b.listenToInit(b.tree.Groups)
	}
	// bwrap's status says nothing about the commands, so it is dropped.
	_, _, _ = b.owner.Reap(b.instance.Group())
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, orphan := range b.hungUp {
		b.reaper.Reaped(orphan.PID, orphan.Command, syscall.WaitStatus(syscall.SIGHUP))
	}
	b.hungUp = nil
}

func (b *sandboxed) listenToInit(groups []pidfdgroup.Group) {
	defer close(b.initSilent)
	for {
		event, err := b.instance.Next(context.Background())
		if err != nil {
			return
		}
		b.mu.Lock()
		switch {
		case event.HungUp != nil:
			b.hungUp = append(b.hungUp, event.HungUp)
		case !event.Stopped:
			b.statuses[event.Group] = event.Status
		case b.terminal && event.Group == groups[0]:
			b.tellPaused()
		}
		b.mu.Unlock()
		b.wake()
	}
}

func (b *sandboxed) status(i int) (syscall.WaitStatus, bool) {
	// Once the init is gone, its last messages are in the socket, and about to be read.
	if b.initSilent != nil && b.tree.Childless() {
		select {
		case <-b.initSilent:
		case <-time.After(time.Second):
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	status, ended := b.statuses[b.tree.Groups[i]]
	return status, ended
}

// thawWhenLeaderDies thaws a sandbox once its main leader has died, until stop is called.
// A signal can kill a frozen process, but a frozen init could not report that.
func (s *supervisor) thawWhenLeaderDies() (stop func()) {
	if s.plan.Sandbox == nil || s.scope == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	var watcher sync.WaitGroup
	watcher.Go(func() {
		if s.owner.Wait(ctx, s.tree.Groups[0]) == nil {
			_ = s.scope.Payload.Thaw() // If that fails, the controller's deadline ends the run.
		}
	})
	return func() {
		cancel()
		watcher.Wait()
	}
}

// endSandboxJobControl ends the two idle processes that make Ctrl-Z work in a sandbox. It
// comes before the teardown, which freezes the init that has to do it.
func (s *supervisor) endSandboxJobControl() {
	b, ok := s.launcher.(*sandboxed)
	if !ok || !b.terminal {
		return
	}
	b.collect()
	if _, ended := b.status(0); ended {
		return
	}
	if s.scope != nil {
		_ = s.scope.Payload.Thaw()
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	// If that fails, they are killed with the rest.
	_ = b.instance.Unanchor(ctx, s.plan.StopSignals[0])
}
