package inventory

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cgrun/cgrun/pkg/report"
)

const (
	// maxCollectGrace keeps a run that asked for a long grace from holding up Collect.
	maxCollectGrace = 90 * time.Second
)

// CollectOptions adjusts Collect.
type CollectOptions struct {
	// DryRun changes nothing, and returns what would be removed.
	DryRun bool
	// Before, unless zero, confines the collection to what is older: runs that
	// started, and records, snapshots and scratch of runs that ended, before then. If it
	// is zero, abandoned runs go at any age, scratch after 7 days, and records
	// by their history's bounds. Failed units, which have no age, and records
	// beyond their history's count go either way.
	Before time.Time
}

// Kind is a kind of leftover.
type Kind string

// The kinds of leftover.
const (
	AbandonedRun Kind = "run"
	EmptyCgroup  Kind = "cgroup"
	FailedUnit   Kind = "unit"
	KeptScratch  Kind = "scratch"
	OldRecord    Kind = "record"
	// OldLog is the log of a detached run that has no record.
	OldLog Kind = "log"
	// OldSnapshot is the snapshots of one run or undo.
	OldSnapshot Kind = "snapshot"
)

// Removal is one leftover that Collect dealt with.
type Removal struct {
	Kind Kind `json:"kind"`
	// Name is an id, a unit or a path.
	Name string `json:"name"`
	UID  int    `json:"uid"`
	// Evidence is that of a run that was stopped.
	Evidence *Evidence `json:"evidence,omitempty"`
	// Error is why the leftover is still there.
	Error string `json:"error,omitempty"`
}

// collection is one call of Collect.
type collection struct {
	Inventory
	CollectOptions
	mu       sync.Mutex
	removals []Removal
}

// Collect stops abandoned runs, removes the empty cgroups and failed units that
// were cgrun's, and prunes records and kept scratch directories. It never
// touches a foreign scope, nor a run that is starting or live, unless that one
// is nested in an abandoned run. Any number may run at once.
func (inv Inventory) Collect(ctx context.Context, o CollectOptions) ([]Removal, error) {
	found, err := inv.findScopes(false)
	if err != nil {
		return nil, err
	}
	g := collection{Inventory: inv, CollectOptions: o}
	g.stopAbandoned(ctx, found.runs)
	g.removeUnused(ctx, matching(found.unused, g.oldEnough))
	for _, unit := range inv.failedScopes() {
		if !unit.Foreign {
			g.remove(Removal{Kind: FailedUnit, Name: unit.Unit, UID: unit.UID}, func() error { return resetFailed(unit) })
		}
	}
	g.pruneFiles(ctx, found.runs)
	g.cleanRuntimeDirs()
	return g.removals, ctx.Err()
}

func (g *collection) oldEnough(r Run) bool { return g.Before.IsZero() || r.StartedAt.Before(g.Before) }

// remove calls do, unless this is a dry run, and adds the removal to the result.
// If do returns ErrEnded, somebody else is dealing with it, and nothing is added.
func (g *collection) remove(what Removal, do func() error) {
	if !g.DryRun {
		if err := do(); errors.Is(err, ErrEnded) {
			return
		} else if err != nil {
			what.Error = err.Error()
		}
	}
	g.add(what)
}

func (g *collection) add(what Removal) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.removals = append(g.removals, what)
}

// removeUnused removes the cgroups that systemd does not remove first.
func (g *collection) removeUnused(ctx context.Context, unused []Run) {
	settling, cancel := context.WithTimeout(ctx, systemdWait())
	defer cancel()
	emptying, cancel := context.WithTimeout(ctx, systemdWait()+settleWait)
	defer cancel()
	for _, r := range unused {
		g.remove(Removal{Kind: EmptyCgroup, Name: r.Cgroup, UID: r.UID}, func() error {
			c, err := r.open()
			if err != nil {
				return err
			}
			defer c.Close()
			// A suspended standby would keep a controller's scope for good.
			g.warn(resume(c))
			if poll(settling, r.gone) {
				return ErrEnded
			}
			// A standby stays for as long as its run's teardown lasts.
			if err := c.WaitEmpty(emptying); errors.Is(err, context.DeadlineExceeded) {
				return ErrEnded
			}
			return c.Remove()
		})
	}
}

func (g *collection) stopAbandoned(ctx context.Context, runs []Run) {
	runs = matching(runs, func(r Run) bool { return r.State == Abandoned && g.oldEnough(r) })
	slices.SortFunc(runs, func(a, b Run) int { return strings.Compare(a.dir+"/", b.dir+"/") })
	var stops sync.WaitGroup
	slots := make(chan struct{}, runsAtOnce)
	outer := ""
	for _, r := range runs {
		// A nested run goes with the one around it, and is signalled once.
		if outer != "" && strings.HasPrefix(r.dir, outer) || ctx.Err() != nil {
			continue
		}
		outer = r.dir + "/"
		slots <- struct{}{}
		stops.Go(func() {
			defer func() { <-slots }()
			g.stop(ctx, r)
		})
	}
	stops.Wait()
	slices.SortFunc(g.removals, func(a, b Removal) int { return strings.Compare(a.Name, b.Name) })
}

func (g *collection) stop(ctx context.Context, r Run) {
	what := Removal{Kind: AbandonedRun, Name: r.ID, UID: r.UID}
	if !g.DryRun {
		var err error
		if what.Evidence, err = r.stopIfUnclaimed(ctx); errors.Is(err, ErrEnded) {
			return
		} else if err != nil {
			what.Error = err.Error()
		}
	}
	g.add(what)
}

// stopIfUnclaimed stops an abandoned run. It returns ErrEnded if another caller is
// doing so already.
func (r Run) stopIfUnclaimed(ctx context.Context) (*Evidence, error) {
	c, err := r.open()
	if err != nil {
		return nil, err
	}
	defer c.Close()
	release, first, err := r.claim(c)
	if err != nil {
		return nil, err
	}
	defer release()
	if !first || r.gone() {
		return nil, ErrEnded
	}
	e := r.stopUnsupervised(ctx, c, min(r.Grace(), maxCollectGrace), true)
	if e.Cgroup.State != report.Empty {
		return e, fmt.Errorf("its cgroup is %s", e.Cgroup.State)
	}
	return e, nil
}
