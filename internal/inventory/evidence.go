package inventory

import (
	"syscall"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/linux/proc"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// maxNamed bounds the processes that a piece of evidence names.
const maxNamed = 32

// Evidence is what Stop found.
type Evidence struct {
	ID string `json:"id"`
	// Cgroup is the caller's own last reading of the scope.
	Cgroup report.Cgroup `json:"cgroup"`
	// Killed names processes that Stop itself had to end.
	Killed      []report.Process `json:"killed,omitempty"`
	KilledTotal int              `json:"killed_total"`
	// Survivors names processes that are still in the scope.
	Survivors      []report.Process `json:"survivors,omitempty"`
	SurvivorsTotal int              `json:"survivors_total"`
	// Report is the run's own, with every layer's evidence. It is nil for an
	// abandoned or foreign scope, and for a run that keeps no record.
	Report *report.Report `json:"report,omitempty"`
	// Warnings are steps that failed. Cgroup says whether that mattered.
	Warnings []string `json:"warnings,omitempty"`
}

func (r Run) newEvidence() *Evidence {
	return &Evidence{ID: r.ID, Cgroup: report.Cgroup{Backend: r.Backend, Unit: r.Unit, Path: r.Cgroup}}
}

// Clean says that the scope is empty, and that the run's own verdict, if there
// is one, is clean.
func (e *Evidence) Clean() bool {
	return e.Cgroup.State == report.Empty && (e.Report == nil || e.Report.Cleanup == nil || e.Report.Cleanup.Verdict == report.Clean)
}

func (e *Evidence) warn(err error) {
	if err != nil {
		e.Warnings = append(e.Warnings, err.Error())
	}
}

func nameProcesses(pids []int, sig syscall.Signal) (named []report.Process) {
	for i, line := range proc.Commands(pids[:min(len(pids), maxNamed)], commandWait) {
		p := report.Process{PID: pids[i], Command: line}
		if sig != 0 {
			p.Signal = units.SignalName(sig)
		}
		named = append(named, p)
	}
	return named
}

func (e *Evidence) observe(c *scope.Cgroup) {
	switch populated, err := c.Populated(); {
	case err != nil:
		e.Cgroup.Layer = report.Layer{State: report.Unknown, Error: err.Error()}
	case populated:
		e.Cgroup.State = report.Populated
		pids, _ := c.PIDs()
		e.Survivors, e.SurvivorsTotal = nameProcesses(pids, 0), len(pids)
	default:
		e.Cgroup.State = report.Empty
	}
}
