package inventory

import "github.com/cgrun/cgrun/pkg/report"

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
	// OwnProcesses are those of cgrun's processes outside the scope that are left.
	OwnProcesses []OwnProcess `json:"own_processes,omitempty"`
	// Report is the run's own, with every layer's evidence. It is nil for an
	// abandoned or foreign scope, and for a run that has no final record.
	Report *report.Report `json:"report,omitempty"`
	// Verdict stands in for that of a Report which the run did not store, if it is known.
	Verdict report.Verdict `json:"verdict,omitempty"`
	// Warnings are steps that failed. Cgroup says whether that mattered.
	Warnings []string `json:"warnings,omitempty"`
}

// OwnProcess is one of the processes that cgrun itself has for a run.
type OwnProcess struct {
	// Role is "controller" or "standby".
	Role string `json:"role"`
	// PID is only for messages, and is 0 if it is not known.
	PID       int  `json:"pid,omitempty"`
	Suspended bool `json:"suspended"`
}

// Clean reports whether the scope is empty, none of cgrun's own processes is left,
// and the run's own verdict, if it has one, is clean.
func (e *Evidence) Clean() bool {
	verdict := e.Verdict
	if e.Report != nil && e.Report.Cleanup != nil {
		verdict = e.Report.Cleanup.Verdict
	}
	return (e.Cgroup.State == report.Empty || e.Cgroup.State == report.Waived) && len(e.OwnProcesses) == 0 &&
		(verdict == "" || verdict == report.Clean)
}

func (r Run) newEvidence() *Evidence {
	return &Evidence{ID: r.ID, Cgroup: report.Cgroup{Backend: r.Backend, Unit: r.Unit, Path: r.Cgroup}}
}

// evidenceOfNoCgroup is for a scope that has been removed. The kernel removes
// only an empty cgroup.
func (r Run) evidenceOfNoCgroup() *Evidence {
	e := r.newEvidence()
	e.Cgroup.State = report.Empty
	return e
}

// setCgroup takes the reading that a teardown of the whole scope ended with.
func (e *Evidence) setCgroup(seen report.Cleanup) {
	e.Cgroup.Layer = seen.Cgroup.Layer
	e.Survivors, e.SurvivorsTotal = seen.Survivors, seen.SurvivorsTotal
	e.Warnings = append(e.Warnings, seen.Errors...)
}

func (e *Evidence) addKilled(seen report.Cleanup) {
	e.Killed, e.KilledTotal = append(e.Killed, seen.Killed...), e.KilledTotal+seen.KilledTotal
}

func (e *Evidence) warn(err error) {
	if err != nil {
		e.Warnings = append(e.Warnings, err.Error())
	}
}
