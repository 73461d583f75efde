package controller

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/run/record"
	"github.com/cgrun/cgrun/internal/run/standby"
	"github.com/cgrun/cgrun/internal/run/stdio"
	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/internal/state/runid"
	"github.com/cgrun/cgrun/internal/state/scratch"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// recorder builds a run's report and has it stored. It keeps the standby up to date, so
// that the report is stored even if this process dies while there is no supervisor.
type recorder struct {
	result      *Result
	destination record.Destination
	standby     *standby.Standby
	// supervised says that the supervisor delivered its evidence, and scratchInUse that
	// the scratch directory must stay whatever the verdict.
	supervised, scratchInUse bool
	// scratchLock keeps gc from taking the scratch directory once the supervisor has gone.
	scratchLock *os.File
}

func newRecorder(spec *Spec) *recorder {
	r := &recorder{result: &Result{}, destination: record.Destination{Names: spec.Names, Logged: spec.Detached}}
	r.result.StartedAt = time.Now()
	if spec.concealSecrets() {
		r.result.Warnings = append(r.result.Warnings, secretInArguments)
	}
	r.describe(spec)
	return r
}

// describe fills in what the report can say before the run starts.
func (r *recorder) describe(spec *Spec) {
	result := r.result
	result.Schema, result.ID, result.Command = report.Schema, spec.ID, append([]string{}, spec.main().Args...)
	result.UID, result.Labels, result.FailOnLeak = os.Getuid(), spec.Labels, spec.FailOnLeak
	result.Directory, _ = filepath.Abs(spec.main().Dir)
	if result.UID == 0 {
		result.SudoUser = os.Getenv("SUDO_USER")
	}
	if spec.User != nil && spec.User.UID != result.UID {
		result.RunAs = new(spec.User.UID)
	}
	spec.Time.Into(&result.Limits)
	result.Sidecars = nil
	for _, sidecar := range spec.sidecars() {
		result.Sidecars = append(result.Sidecars, report.Sidecar{Command: append([]string{}, sidecar.Args...)})
	}
	for _, sidecar := range spec.NamedSidecars {
		result.Sidecars = append(result.Sidecars, sidecar.Describe())
	}
}

// open opens and empties the report's file, if there is one, and makes the run known
// in the history.
func (r *recorder) open(spec *Spec) (err error) {
	if spec.History != nil {
		// The supervisor and the standby do not stay in this working directory.
		history := *spec.History
		if dir, err := filepath.Abs(history.Dir); err == nil && history.Dir != "" {
			history.Dir = dir
		}
		r.destination.History = &history
	}
	if spec.ReportFile != "" {
		r.destination.File, err = record.OpenFile(spec.ReportFile, spec.openFile)
	}
	r.destination.Begin(&r.result.Report, spec.Scope.Unit)
	return fault.Tag(report.CodeInvalid, fault.ReportFile, err)
}

// takeUnit refuses a unit name that another run of the user's has, wherever that run was
// placed. A caller who chooses the parent cgroup may use a name once in each, and a nested
// run may use any name that is free in the run around it.
func (r *recorder) takeUnit(spec *Spec, tree *ownedTree) error {
	if tree.scope != nil && tree.placement.Nested {
		return nil
	}
	// The command chooses a parent for a detached run by itself.
	return r.destination.TakeUnit(&r.result.Report, tree.scope != nil && spec.Scope.Parent != "" && !spec.Detached)
}

// nameScratch chooses the path of the scratch directory, which the supervisor will make.
// It is empty if the run has none.
func (r *recorder) nameScratch(spec *Spec) (path string, err error) {
	if !spec.Scratch {
		return "", nil
	}
	if path, err = scratch.Name(spec.ID, runid.New()); err == nil {
		r.destination.Scratch, r.result.Scratch = path, &report.Scratch{Path: path, Kept: true}
	}
	return path, fault.Tag(report.CodeUnavailable, fault.Scratch, err)
}

func (r *recorder) holdScratch() (err error) {
	if r.destination.Scratch != "" {
		r.scratchLock, err = scratch.Hold(r.destination.Scratch)
	}
	return err
}

// keepScratch leaves the scratch directory in place, whatever the verdict.
func (r *recorder) keepScratch() { r.scratchInUse = true }

// addTo gives the supervisor what it needs to store the report in this process's place.
func (r *recorder) addTo(plan *protocol.Plan, files *protocol.Files) (err error) {
	plan.Destination = r.destination.Export(files)
	plan.Report, err = json.Marshal(&r.result.Report)
	return err
}

// noteStreams must come before the supervisor and the standby are started.
func (r *recorder) noteStreams(streams *stdio.Set) { r.destination.Relayed = streams.Relays() }

// startStandby starts one if this process's death could leave more than a gap in the
// history: a cgroup that it made, a scratch directory, or an empty report file.
func (r *recorder) startStandby(spec *Spec, placement *scope.Placement, orphans *orphanReaper) (err error) {
	var scopeDir string
	if placement != nil {
		// A second process would keep the parent cgroup from handing out controllers.
		if placement.Alone {
			return nil
		}
		scopeDir = placement.Dir()
	}
	if scopeDir == "" && !r.destination.NeedsStandby() {
		return nil
	}
	r.standby, err = standby.Start(standby.Options{
		ID: spec.ID, ScopeDir: scopeDir, Destination: &r.destination, Dormant: spec.Subreaper,
	})
	if err != nil {
		return err
	}
	orphans.spare(r.standby.PID())
	refusal := r.result.Report
	refusal.Outcome = report.Refused
	refusal.Error = fault.New(report.CodeLost, fault.None, "the controller was lost before the command started", "")
	r.standby.Leave(record.Observations{Report: &refusal})
	return nil
}

// lifeline is the pipe that the standby watches, or nil if there is no standby.
func (r *recorder) lifeline() *os.File { return r.standby.Lifeline() }

// identifyScope tells the standby which cgroup is the run's, if that has been made.
func (r *recorder) identifyScope(root *scope.Cgroup) {
	if root != nil {
		r.standby.Identify(root.Dir())
	}
}

// commandMayRun marks the run as launched, and withdraws the standby's report, which says
// that nothing has run.
func (r *recorder) commandMayRun(note live.Note) {
	r.destination.Launched(&r.result.Report, note)
	r.standby.Leave(record.Observations{})
}

// takeAccount copies the supervisor's final account into the report. The standby gets
// it too, because the supervisor will not store it once it is acknowledged.
func (r *recorder) takeAccount(final *protocol.Final, sandbox *sandboxSide) {
	final.Into(&r.result.Report)
	r.supervised = true
	observed := r.soFar()
	if sandbox != nil {
		observed.Sandbox = new(sandbox.outside.Plan())
	}
	r.standby.Leave(observed)
}

// soFar is a copy of what is known before the streams have ended.
func (r *recorder) soFar() record.Observations {
	copied := r.result.Report
	copied.Cleanup, copied.Sidecars = new(*copied.Cleanup), slices.Clone(copied.Sidecars)
	return record.Observations{Report: &copied, Supervised: r.supervised, KeepScratch: true}
}

// judge takes the last piece of evidence from finishStreams: whether an output pipe still
// has a writer. That may wait long for a slow reader, so a provisional report is stored
// meanwhile. It then fills in the verdict, on which strict output depends.
func (r *recorder) judge(finishStreams func(nothingLeft bool) (stillWritten bool)) {
	observed, stored := r.soFar(), make(chan struct{})
	timer := time.AfterFunc(budget.Moment, func() {
		defer close(stored)
		r.standby.Leave(observed)
		observed.Provisional = true
		_ = r.destination.Store(observed, time.Time{})
	})
	cleanup := r.result.Cleanup
	cleanup.CaptureAbandoned = finishStreams(record.Verdict(cleanup, true) == report.Clean)
	if !timer.Stop() {
		<-stored
	}
	cleanup.Verdict = record.Verdict(cleanup, r.supervised)
}

func (r *recorder) refuse(cause error) {
	r.result.Outcome, r.result.Error, r.result.Cause = report.Refused, fault.Explain(cause), cause
}

// warn adds err to the report's warnings, unless it is nil.
func (r *recorder) warn(err error) {
	if err != nil {
		r.result.Warnings = append(r.result.Warnings, err.Error())
	}
}

// store writes the final report, and dismisses the standby.
func (r *recorder) store(deadline *budget.Deadline) {
	r.result.Cause = r.destination.Names.RenameError(r.result.Cause)
	if !r.destination.NeedsStandby() {
		r.standby.Kill()
	}
	observed := record.Observations{Report: &r.result.Report, Supervised: r.supervised, Delivered: true, KeepScratch: r.scratchInUse}
	r.standby.Leave(observed)
	_ = r.destination.Store(observed, deadline.StoreBy())
	ctx, cancel := deadline.Within(budget.ForceTime)
	defer cancel()
	r.standby.Dismiss(ctx)
}

func (r *recorder) close() {
	_ = r.scratchLock.Close()
	r.destination.Close()
}
