package detach

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/pkg/scope"
)

// enterOwnScope takes the calling process out of the cgroup that it was launched
// from, into a scope of its own beside the one that run describes, and adjusts run
// to match. The function that it returns clears that scope away.
//
// Inside another run nothing moves, since a nested run must not outlive the
// outer one. Nor does it where the run could not be placed: the launch will
// refuse, or go on without cgroups, as it would in the foreground.
func enterOwnScope(ctx context.Context, run *scope.Options) (leave func(), err error) {
	// That the run's name is taken must not decide where anything goes. The launch
	// refuses it, unless the name is free again by then.
	unnamed := *run
	unnamed.Unit = ""
	placement, err := scope.Place(unnamed)
	if err != nil || placement.Nested {
		return func() {}, nil //nolint:nilerr // The launch meets the same error.
	}
	options := scope.Options{
		Unit: live.ControllerUnit(run.ID), Description: "cgrun controller of run " + run.ID,
		Backend: placement.Backend, Manager: run.Manager, Slice: run.Slice, SliceInherit: run.SliceInherit,
	}
	if placement.Backend == scope.Direct {
		if run.Parent == "" {
			run.Parent = highestParent(unnamed)
		}
		options.Parent = run.Parent
	} else if run.SliceInherit {
		// The controller is about to be in the slice that was meant, and the run
		// inherits that.
		run.Slice = ""
	}
	own, err := enter(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("make a scope for the detached controller: %w", err)
	}
	return func() {
		// systemd collects a unit by itself. A cgroup that cannot be left is
		// empty once this process exits, and gc removes it.
		if placement.Backend == scope.Direct && own.Leave() == nil {
			_ = own.Remove(context.Background())
		}
		_ = own.Close()
	}, nil
}

func enter(ctx context.Context, o scope.Options) (own *scope.Scope, err error) {
	placement, err := scope.Place(o)
	if err != nil {
		return nil, err
	}
	if placement.Backend == scope.Systemd {
		own, err = placement.Enrol(ctx)
	} else if own, err = placement.Create(); err == nil {
		if err = own.Supervisor.Enter(); err != nil {
			err = errors.Join(err, own.Remove(ctx), own.Close())
		}
	}
	if err != nil {
		return nil, err
	}
	// Without the note, "cgrun stop" can only say that the controller is left.
	_ = own.Root.SetNote(live.ControllerKey, []byte("1"))
	return own, nil
}

// highestParent returns the highest cgroup at or above the caller's under which
// the run could be made: the root for root, and for a user the top of what is
// delegated to them.
func highestParent(run scope.Options) string {
	memberships, _ := os.ReadFile("/proc/self/cgroup")
	_, own, _ := strings.Cut("\n"+string(memberships), "\n0::")
	own, _, _ = strings.Cut(own, "\n")
	ancestors := []string{own}
	for len(own) > 1 {
		own = path.Dir(own)
		ancestors = append(ancestors, own)
	}
	top, err := scope.Hierarchy()
	if err != nil {
		return ""
	}
	defer top.Close()
	for _, ancestor := range slices.Backward(ancestors) {
		below, visible := strings.CutPrefix(ancestor, top.Path())
		if !visible {
			continue
		}
		run.Parent = path.Join(top.Dir().Name(), below)
		if _, err := scope.Place(run); err == nil {
			return run.Parent
		}
	}
	return ""
}
