package controller

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/run/teardown"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// ownedTree is the controller's own hold on a run's scope and process groups, which
// does not depend on the supervisor. Its fields do not change once the command runs.
type ownedTree struct {
	// placement and scope are nil if the cgroup layer is waived.
	placement *scope.Placement
	scope     *scope.Scope
	owner     pidfdgroup.Owner
	// groups begins with the main command's.
	groups []pidfdgroup.Group

	// mu keeps the descriptors open while a caller's goroutine sends a signal.
	mu     sync.Mutex
	closed bool
}

func newOwnedTree(allowNoGroups bool) *ownedTree {
	return &ownedTree{owner: pidfdgroup.Owner{AllowUnsupported: allowNoGroups}}
}

// root is the whole scope, or nil if the cgroup layer is waived.
func (t *ownedTree) root() *scope.Cgroup {
	if t.scope == nil {
		return nil
	}
	return t.scope.Root
}

// payload holds the commands, or is nil if the cgroup layer is waived.
func (t *ownedTree) payload() *scope.Cgroup {
	if t.scope == nil {
		return nil
	}
	return t.scope.Payload
}

// place decides where the scope goes.
func (t *ownedTree) place(options scope.Options) error {
	placement, err := scope.Place(options)
	if err == nil {
		t.placement = &placement
	}
	return err
}

// createScope makes the cgroups, unless the supervisor is to ask systemd for them.
func (t *ownedTree) createScope() (err error) {
	if t.placement == nil || t.placement.Backend != scope.Direct {
		return nil
	}
	if t.scope, err = t.placement.Create(); err != nil {
		t.placement = nil
		return err
	}
	// Go starts a process by vfork, which would wait in the kernel for the thaw.
	if frozen, _ := t.scope.Root.Frozen(); frozen {
		return fault.New(report.CodeUnavailable, fault.CgroupParent, "the cgroup above "+t.scope.Root.Path()+" is frozen",
			"thaw it, or choose another "+fault.CgroupParent.String())
	}
	return nil
}

// addTo gives the supervisor the scope if it exists, and otherwise the place for it.
func (t *ownedTree) addTo(plan *protocol.Plan, files *protocol.Files, enter bool) {
	if t.scope == nil {
		plan.Enrol = t.placement
		return
	}
	handover, scopeFiles := t.scope.Export()
	plan.Scope = &protocol.Scope{Handover: handover, Enter: enter}
	for _, file := range scopeFiles {
		plan.Scope.Files = append(plan.Scope.Files, files.Add(file))
	}
}

func (t *ownedTree) adopt(groups []pidfdgroup.Group, pidfds []*os.File) error {
	for i, group := range groups {
		if err := t.owner.Adopt(group, pidfds[i]); err != nil {
			return fmt.Errorf("cannot own the command: %w", err)
		}
		t.groups = append(t.groups, group)
	}
	return nil
}

func (t *ownedTree) waitForLeader(ctx context.Context) error { return t.owner.Wait(ctx, t.groups[0]) }

// signalGroup signals the main command's group.
func (t *ownedTree) signalGroup(sig syscall.Signal) error {
	return t.withMainGroup(func(main pidfdgroup.Group) error { return teardown.SignalGroup(&t.owner, main, t.payload(), sig) })
}

func (t *ownedTree) whileLeaderLives(op func() error) error {
	return t.withMainGroup(func(pidfdgroup.Group) error { return op() })
}

func (t *ownedTree) leaderIsStopped() bool { return isStopped(t.groups[0].PID) }

// freeze suspends the whole run, or where the cgroup layer is waived the main command's group.
func (t *ownedTree) freeze() error {
	if t.scope == nil {
		return t.signalGroup(syscall.SIGSTOP)
	}
	// Processes that are stuck in the kernel freeze when they come out.
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	return t.scope.Payload.Freeze(ctx)
}

// thaw undoes freeze, and continues the main command's group.
func (t *ownedTree) thaw() error {
	err := t.signalGroup(syscall.SIGCONT)
	if t.scope != nil {
		err = errors.Join(err, t.scope.Payload.Thaw())
	}
	return err
}

func (t *ownedTree) signalLeader(sig syscall.Signal) error {
	return t.withMainGroup(func(main pidfdgroup.Group) error { return t.owner.SignalLeader(main, sig) })
}

// withMainGroup calls op unless the run is over. If the leader had ended by then, the
// error is os.ErrProcessDone, whatever op returned.
func (t *ownedTree) withMainGroup(op func(pidfdgroup.Group) error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return os.ErrProcessDone
	}
	lived := teardown.LeaderLives(&t.owner, t.groups[0])
	if err := op(t.groups[0]); lived {
		return err
	}
	return os.ErrProcessDone
}

// forTeardown returns the whole scope and the groups. The leaders' parent is the
// supervisor or a sandbox's init, so it is not the command's leftover.
func (t *ownedTree) forTeardown() *teardown.Tree {
	tree := &teardown.Tree{Cgroup: t.root(), Owner: &t.owner, Groups: t.groups}
	for _, group := range t.groups {
		tree.OwnPIDs = append(tree.OwnPIDs, group.Parent)
	}
	return tree
}

func (t *ownedTree) waitForEmptyScope(ctx context.Context) bool {
	return t.scope == nil || t.scope.Root.WaitEmpty(ctx) == nil
}

func (t *ownedTree) scopeVacant() bool { return teardown.Vacant(teardown.ProbeCgroup(t.root())) }

// readAgain replaces each of the supervisor's empty readings with the controller's own.
// A layer that the supervisor found populated stays so: it was not empty in time.
func (t *ownedTree) readAgain(cleanup *report.Cleanup) {
	for i, group := range teardown.ProbeGroups(&t.owner, t.groups) {
		if i < len(cleanup.Groups) && teardown.Vacant(cleanup.Groups[i].Layer) {
			cleanup.Groups[i] = group
		}
	}
	if teardown.Vacant(cleanup.Cgroup.Layer) {
		cleanup.Cgroup.Layer = teardown.ProbeCgroup(t.root())
	}
}

// removePayload removes an empty payload early, where that is cgrun's job. The kernel
// refuses if it has a process after all, which the reading of the whole scope then finds.
func (t *ownedTree) removePayload() {
	if t.scope != nil && t.placement.Backend == scope.Direct {
		_ = t.scope.Payload.Remove()
	}
}

// removeScope's failure deserves only a warning, since an empty cgroup is no process.
func (t *ownedTree) removeScope(deadline *budget.Deadline) error {
	if t.scope == nil {
		return nil
	}
	// The deadline's last second is kept for the streams, the report and scratch.
	ctx, cancel := deadline.Within(max(deadline.Allow(deadline.KillWait+budget.ForceTime)-budget.ForceTime, budget.ForceTime))
	defer cancel()
	return t.scope.Remove(ctx)
}

// removeUnreportedUnit clears away a unit that a supervisor asked systemd for and never
// handed over. It may well fail: the cause is often a manager that does not answer.
func (t *ownedTree) removeUnreportedUnit(deadline *budget.Deadline) {
	if t.scope == nil && t.placement != nil {
		ctx, cancel := deadline.Within(budget.ForceTime)
		defer cancel()
		_ = t.placement.Settle(ctx)
	}
}

func (t *ownedTree) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	if t.scope != nil {
		_ = t.scope.Close()
	}
	_ = t.owner.Close()
}
