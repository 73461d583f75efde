package scope

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/manager"
	"github.com/cgrun/cgrun/pkg/report"
)

// changeable are the files of the ceilings that Update takes.
var changeable = []string{memoryMax, memoryHigh, swapMax, cpuMax, cpusetCPUs, pidsMax}

// Update changes ceilings on memory, processors and processes in a live scope, and reads
// them back. Those that limits does not set stay as they are, and NoSwap counts only if
// the scope has no setting for swap. After an error the earlier ceilings hold.
func (s *Scope) Update(limits Limits) error {
	s.changes.ceilings.Lock()
	defer s.changes.ceilings.Unlock()
	plan := &s.placement.plan
	current := valuesOf(plan.Settings)
	limits.NoSwap = limits.NoSwap && current[swapMax] == ""
	changes, err := limits.settings()
	if err != nil {
		return fault.Tag(report.CodeInvalid, fault.Resources, err)
	}
	changes = slices.DeleteFunc(changes, func(change setting) bool { return change.Default })
	if limits.OOM != "" || len(limits.Resources.Devices) > 0 ||
		slices.ContainsFunc(changes, func(change setting) bool { return !slices.Contains(changeable, change.File) }) {
		return fault.Invalid(fault.Resources, "only the ceilings on memory, processors and processes can be changed in a live run")
	}
	if len(changes) == 0 {
		return nil
	}
	if err := s.enableForStep(nil, changes, controllersFor(changes)); err != nil {
		return err
	}
	if err := s.Payload.change(changes); err != nil {
		return err
	}
	maps.Copy(current, valuesOf(changes))
	plan.Settings = current.settings()
	plan.LeafSettings = leafSettings(plan.Settings, s.placement.inheritedCeilings())
	return s.renewCopies(changes)
}

// change writes and verifies the settings, or else restores what the files had.
func (c *Cgroup) change(settings []setting) error {
	var earlier []setting
	for _, want := range settings {
		// An empty cpuset is written as a line end, since a write of nothing has no effect.
		earlier = append(earlier, setting{File: want.File, Value: c.text(want.File) + "\n"})
		err := want.apply(c)
		if err == nil && want.required() {
			err = want.explain(want.verify(c))
		}
		if err != nil {
			for _, s := range slices.Backward(earlier) {
				_ = c.write(s.File, s.Value)
			}
			return err
		}
	}
	return nil
}

// renewCopies rewrites the leaves' copies of ceilings that have changed. A stale copy would
// still be enforced.
func (s *Scope) renewCopies(changes []setting) error {
	// A ceiling that has no copy any more is one that was lifted.
	renew := func(leaf *Cgroup, old, copies []setting) error {
		lifted := slices.DeleteFunc(slices.Clone(changes), func(change setting) bool {
			return valuesOf(old)[change.File] == "" && old != nil || valuesOf(copies)[change.File] != ""
		})
		if err := leaf.writeCopies(slices.Concat(lifted, copies)); !vanished(err) {
			return err
		}
		return nil
	}
	copies := s.placement.plan.LeafSettings
	failure := s.Payload.eachChild(func(name string, child *Cgroup) error {
		if name == initName || isStepName(name) || strings.HasSuffix(name, ".scope") {
			return nil
		}
		return renew(child, nil, copies)
	})
	// A step's number is higher than its parent's.
	for _, number := range slices.Sorted(maps.Keys(s.changes.steps)) {
		step, inherited := s.changes.steps[number], copies
		if step.parent != nil {
			inherited = step.parent.copies
		}
		old := append([]setting{}, step.copies...)
		step.copies = leafSettings(step.own, valuesOf(inherited))
		_ = step.enable(nil, controllersFor(step.copies))
		failure = errors.Join(failure, renew(step.Command, old, step.copies))
	}
	return failure
}

// OutlastBackstop cancels systemd's timer for the scope if that would end it within
// lifetime of its start, where zero is for ever. It reports whether it did so. The timer
// cannot be moved.
func (s *Scope) OutlastBackstop(ctx context.Context, lifetime time.Duration) (cancelled bool, err error) {
	s.changes.ceilings.Lock()
	defer s.changes.ceilings.Unlock()
	plan := &s.placement.plan
	if s.InvocationID == "" || s.placement.Backend != Systemd || plan.RuntimeMax == 0 || lifetime > 0 && lifetime <= plan.RuntimeMax {
		return false, nil
	}
	if err := s.placement.talk(ctx, func(conn *manager.Conn) error { return conn.Abandon(ctx, s.InvocationID) }); err != nil {
		return false, err
	}
	plan.RuntimeMax = 0
	return true, nil
}
