package supervisor

import (
	"context"
	"sync"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/pkg/bwrap"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
)

// sandboxed starts the commands as children of a sandbox's init. They share
// its cgroup.
type sandboxed struct {
	*supervisor
	instance *bwrap.Instance
	terminal bool
	// heard is closed once the init has no more to say. It is nil until the
	// first collect, which comes after the last release.
	heard   chan struct{}
	changed chan struct{}

	mu       sync.Mutex
	statuses map[pidfdgroup.Group]syscall.WaitStatus
}

func newSandbox(s *supervisor) launcher {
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
	if b.instance, err = bwrap.Launch(&b.owner, b.plan.Sandbox.Plan, link, like); err != nil {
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
}

func (b *sandboxed) hear(groups []pidfdgroup.Group) {
	defer close(b.heard)
	for {
		event, err := b.instance.Next(context.Background())
		if err != nil {
			return
		}
		if event.Stopped {
			if b.terminal && event.Group == groups[0] {
				b.paused()
			}
			continue
		}
		b.mu.Lock()
		b.statuses[event.Group] = event.Status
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

// coverSandbox compares the protected paths in place of a lost controller.
func (s *supervisor) coverSandbox(r *report.Report) {
	if s.plan.Sandbox != nil {
		var warnings []string
		r.Sandbox, warnings = s.plan.Sandbox.Plan.Report()
		r.Warnings = append(r.Warnings, warnings...)
	}
}
