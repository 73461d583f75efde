// Package detach puts a run's controller in the background, where it outlives
// the shell, the terminal and the cgroup that it was launched from.
package detach

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/pkg/scope"
)

// Note is set on a controller's scope once the controller is inside.
const Note = "controller"

// Unit names the scope of a detached run's controller.
func Unit(id string) string { return "cgrun-" + id + "-controller.scope" }

// Move takes the calling process out of the cgroup that it was launched from,
// into a scope of its own beside the one that run describes, and adjusts run to
// match. The function that it returns clears that scope away.
//
// Inside another run nothing moves, since a nested run must not outlive the
// outer one. Nor does it where the run could not be placed: the launch will
// refuse, or go on without cgroups, as it would in the foreground.
func Move(ctx context.Context, run *scope.Options) (leave func(), err error) {
	placement, err := scope.Place(*run)
	if err != nil || placement.Nested {
		return func() {}, nil //nolint:nilerr // The launch meets the same error.
	}
	own := scope.Options{
		Unit: Unit(run.ID), Description: "cgrun controller of run " + run.ID,
		Backend: placement.Backend, Manager: run.Manager, Slice: run.Slice, SliceInherit: run.SliceInherit,
	}
	if placement.Backend == scope.Direct {
		if run.Parent == "" {
			run.Parent = highestParent(*run)
		}
		own.Parent = run.Parent
	} else if run.SliceInherit {
		run.Slice = "" // What the run inherits is then the slice that was meant.
	}
	home, err := enter(ctx, own)
	if err != nil {
		return nil, fmt.Errorf("make a scope for the detached controller: %w", err)
	}
	return func() {
		// systemd collects a unit by itself. A cgroup that cannot be left is
		// empty once this process exits, and gc removes it.
		if placement.Backend == scope.Direct && home.Leave() == nil {
			_ = home.Remove(context.Background())
		}
		_ = home.Close()
	}, nil
}

func enter(ctx context.Context, o scope.Options) (home *scope.Scope, err error) {
	placement, err := scope.Place(o)
	if err != nil {
		return nil, err
	}
	if placement.Backend == scope.Systemd {
		home, err = placement.Enrol(ctx)
	} else if home, err = placement.Create(); err == nil {
		if err = home.Supervisor.Enter(); err != nil {
			err = errors.Join(err, home.Remove(ctx), home.Close())
		}
	}
	if err != nil {
		return nil, err
	}
	// Without the note the scope is merely listed as foreign.
	_ = home.Root.SetNote(Note, []byte("1"))
	return home, nil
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
