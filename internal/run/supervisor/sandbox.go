package supervisor

import (
	"context"
	"sync"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/sandbox"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
)

// sandboxed starts the commands as children of a sandbox's init. They share
// its cgroup.
type sandboxed struct {
	*supervisor
	instance *sandbox.Instance
	terminal bool
	// heard is closed once the init has no more to say. It is nil until the
	// first collect, which comes after the last release.
	heard   chan struct{}
	changed chan struct{}

	mu       sync.Mutex
	statuses map[pidfdgroup.Group]syscall.WaitStatus
	hungUp   []*report.Process
}

func newSandbox(s *supervisor) launcher {
	// runner.Init would have come to this, had it not become the supervisor.
	sandbox.Init()
	b := &sandboxed{supervisor: s, changed: make(chan struct{}, 1), statuses: map[pidfdgroup.Group]syscall.WaitStatus{}}
	s.run.Changed = b.changed
	return b
}

func (b *sandboxed) start(commands []pidfdgroup.Command) (err error) {
	link := b.files.Take(b.plan.Sandbox.Link)
	defer link.Close()
	like := commands[0]
	b.terminal = like.Terminal != nil
	if like.Cgroup, err = b.newLeaf(0); err != nil {
		return err
	}
	if b.instance, err = sandbox.Launch(&b.owner, b.plan.Sandbox.Plan, link, like); err != nil {
		return err
	}
	b.run.Carriers = append(b.run.Carriers, b.instance.Group())
	if err := b.run.Reaper.Spare(b.instance.Group().PID); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), b.plan.LaunchTimeout)
	defer cancel()
	for _, command := range commands {
		group, err := b.instance.Start(ctx, command)
		if err != nil {
			return err
		}
		b.run.Groups, b.run.Own = append(b.run.Groups, group), []int{group.Parent}
	}
	return nil
}

func (b *sandboxed) release(ctx context.Context, i int) error {
	return b.instance.Release(ctx, b.run.Groups[i])
}

func (b *sandboxed) collect() {
	if b.instance == nil {
		return
	}
	if b.heard == nil {
		b.heard = make(chan struct{})
		go b.hear(b.run.Groups)
	}
	// bwrap's status is only its init's.
	_, _, _ = b.owner.Reap(b.instance.Group())
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, orphan := range b.hungUp {
		b.run.Reaper.Reaped(orphan.PID, orphan.Command, syscall.WaitStatus(syscall.SIGHUP))
	}
	b.hungUp = nil
}

func (b *sandboxed) hear(groups []pidfdgroup.Group) {
	defer close(b.heard)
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
			b.paused()
		}
		b.mu.Unlock()
		select {
		case b.changed <- struct{}{}:
		default:
		}
	}
}

func (b *sandboxed) status(i int) (syscall.WaitStatus, bool) {
	// Once the init is gone, its last words are only a read away.
	if b.heard != nil && b.run.Childless() {
		select {
		case <-b.heard:
		case <-time.After(time.Second):
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	status, ended := b.statuses[b.run.Groups[i]]
	return status, ended
}

// unanchorSandbox ends job control inside a sandbox. That cannot wait for the
// teardown's turn, by which the init that has to do it is frozen.
func (s *supervisor) unanchorSandbox() {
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
	// An anchor that stays is killed with the rest.
	_ = b.instance.Unanchor(ctx, s.plan.StopSignals[0])
}

// coverSandbox compares the protected paths in place of a lost controller.
func (s *supervisor) coverSandbox(r *report.Report) {
	if s.plan.Sandbox != nil {
		r.Warnings = append(r.Warnings, s.plan.Sandbox.Plan.Compare(r.Sandbox)...)
	}
}
