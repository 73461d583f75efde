package inventory

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/run/record"
	"github.com/cgrun/cgrun/internal/run/teardown"
	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// claim elects one of several callers to signal a scope that has no supervisor,
// and to record its end. A caller inside the scope is refused.
func (r Run) claim(c *scope.Cgroup) (release func(), first bool, err error) {
	if err := r.checkOutside(c); err != nil {
		return nil, false, err
	}
	if release, first, err = live.Claim(c.Dir()); err != nil {
		return nil, false, fmt.Errorf("cannot stop %s: %w", c.Path(), err)
	}
	return release, first, nil
}

// stopUnsupervised tears down an abandoned or foreign scope, and removes it. Only
// the first caller to claim the scope sends the stop signal and writes the record.
func (r Run) stopUnsupervised(ctx context.Context, c *scope.Cgroup, grace time.Duration, first bool) *Evidence {
	// systemd removes the counters as soon as the scope is empty.
	usage := payloadUsage(c)
	policy := teardown.Policy{Grace: grace}
	if first {
		policy.Signals = []syscall.Signal{r.stopSignal()}
	}
	e := r.newEvidence()
	seen := tearDown(ctx, c, policy)
	e.setCgroup(seen)
	if first {
		e.addKilled(seen)
	}
	if first && !r.Foreign {
		e.warn(r.recordAbandoned(e, usage))
	}
	if e.Cgroup.State == report.Empty {
		e.warn(r.removeEmpty(ctx, c, r.removalWait()))
	}
	return e
}

// stopSignal is the signal that the run asked to be stopped with, or else TERM.
func (r Run) stopSignal() syscall.Signal {
	if sig, err := units.ParseSignal(r.note.StopSignal); err == nil {
		return sig
	}
	return syscall.SIGTERM
}

func payloadUsage(c *scope.Cgroup) report.Usage {
	payload, err := c.Child(payloadName)
	if err != nil {
		return report.Usage{}
	}
	defer payload.Close()
	return payload.Usage()
}

// recordAbandoned writes the record and the journal entry of a run that lost both
// its supervisor and its controller. Two layers are unknown, so it is unclean.
func (r Run) recordAbandoned(e *Evidence, usage report.Usage) error {
	if _, err := r.record(); !errors.Is(err, fs.ErrNotExist) {
		return nil // The run did end and was recorded, but its scope stayed.
	}
	lost := report.Layer{State: report.Unknown, Error: "the supervisor was lost"}
	usage.WallSeconds = new(r.Age().Seconds())
	rebuilt := &report.Report{
		Schema: report.Schema, ID: r.ID, Command: r.Command, Origin: r.Origin, Unit: r.note.Unit, Boot: r.note.Boot,
		Outcome: report.SupervisorLost, Limits: r.note.Limits, Usage: usage, Sandbox: r.note.Sandbox,
		Cleanup: &report.Cleanup{
			Groups: []report.Group{}, Reaper: lost, Cgroup: e.Cgroup,
			Killed: append([]report.Process{}, e.Killed...), KilledTotal: e.KilledTotal,
			Survivors: append([]report.Process{}, e.Survivors...), SurvivorsTotal: e.SurvivorsTotal,
			Errors: []string{"the run was abandoned, and later stopped from outside"},
		},
	}
	for _, leader := range r.leaders() {
		rebuilt.Cleanup.Groups = append(rebuilt.Cleanup.Groups, report.Group{PID: leader, Layer: lost})
	}
	if r.note.Scratch != "" {
		rebuilt.Scratch = &report.Scratch{Path: r.note.Scratch}
	}
	// The note is its owner's text, so the destination names no directory to remove.
	destination := record.Destination{Logged: r.Detached}
	if r.history.Dir != "" {
		destination.History = &r.history
	}
	return asUser(r.UID, func() error {
		return destination.Store(record.Observations{Report: rebuilt}, time.Now().Add(record.UnattendedTime))
	})
}
