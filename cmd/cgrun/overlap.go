package main

import (
	"fmt"
	"os"
	"time"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/inventory"
	"github.com/cgrun/cgrun/internal/jobctl"
	"github.com/cgrun/cgrun/internal/manager"
	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

// turnInterval is how often a run that waits for its unit name looks again. The kernel's own
// wait for a lock cannot be given a deadline.
const turnInterval = 50 * time.Millisecond

// inTurn carries out --if-running. It calls start once no other run has the unit name, and
// keeps others who ask the same away until start returns.
func (l *launch) inTurn(start func() error) error {
	unit, badName := manager.UnitName(l.Spec.Scope.Unit, ".scope")
	if badName != nil {
		return start()
	}
	start = l.unlessAbandoned(unit, start)
	if l.IfRunning == "" || l.IfRunning == "fail" {
		return start()
	}
	locks, err := live.OpenUnitLock()
	if err == nil {
		defer locks.File.Close()
	}
	patience, began := l.timeLimits().WallTime(), time.Now()
	for announced := l.Quiet; err == nil; time.Sleep(turnInterval) {
		var free bool
		switch free, err = locks.TakeTurn(unit); {
		case err != nil:
		case free:
			return start()
		case l.IfRunning == "skip":
			return l.skip(unit)
		case patience > 0 && time.Since(began) > patience:
			return l.refuse(fault.New(report.CodeInUse, fault.Unit,
				fmt.Sprintf("the unit name %s is still in use after %s", unit, units.FormatDuration(patience)), "try again later"))
		case !announced:
			jobctl.SurviveBrokenPipes()
			say(lastWait, "waiting for "+unit+" to end (--if-running)")
			announced = true
		}
	}
	return l.refuse(fault.Tag(report.CodeUnavailable, fault.Unit, fmt.Errorf("--if-running: cannot tell whether %s is in use: %w", unit, err)))
}

// unlessAbandoned has start refuse a service's run while an abandoned one has the name. Any other
// run is refused because it meets that one's scope, but a service's is placed inside the service.
func (l *launch) unlessAbandoned(unit string, start func() error) func() error {
	return func() error {
		if manager.StartedThisProcess() && abandonedRunCalled(unit) != "" {
			return l.refuse(fault.New(report.CodeInUse, fault.Unit, "the unit name "+unit+" is in use", "choose another --unit"))
		}
		return start()
	}
}

// abandonedRunCalled returns the id of an abandoned run of the caller's that has the unit name, or "".
func abandonedRunCalled(unit string) string {
	runs, _ := inventory.Inventory{}.Select(inventory.Filter{States: []inventory.State{inventory.Abandoned}, Units: []string{unit}})
	for _, r := range runs {
		if r.UID == os.Geteuid() {
			return r.ID
		}
	}
	return ""
}

// skip ends with the status 0, and leaves no record. A report is that of a refusal.
func (l *launch) skip(unit string) error {
	jobctl.SurviveBrokenPipes()
	l.Spec.History = nil
	result := runner.Refuse(l.Spec, fault.New(report.CodeInUse, fault.Unit, "skipped, because "+unit+" is still running (--if-running)", ""))
	if err := l.deliver(&result.Report, time.Time{}, time.Time{}); err != nil {
		return fmt.Errorf("cannot print the report: %w", err)
	}
	if !l.Quiet {
		say(noticeWait, failures(&result.Report)...)
	}
	return nil
}
