package controller

import (
	"encoding/json"
	"os"
	"path/filepath"
	"time"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/run/record"
	"github.com/cgrun/cgrun/internal/run/standby"
	"github.com/cgrun/cgrun/internal/state/runid"
	"github.com/cgrun/cgrun/internal/state/scratch"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// recorder builds a run's report and has it stored. It keeps the standby up to date, so
// that the report is stored even if this process dies while there is no supervisor.
type recorder struct {
	result      *Result
	names       fault.Names
	destination record.Destination
	standby     *standby.Standby
	// scratchLock keeps gc from taking the scratch directory once the supervisor has gone.
	scratchLock *os.File
}

func newRecorder(spec *Spec) *recorder {
	r := &recorder{result: &Result{}, names: spec.Names}
	r.result.StartedAt = time.Now()
	r.describe(spec)
	return r
}

// describe fills in what the report can say before the run starts.
func (r *recorder) describe(spec *Spec) {
	result := r.result
	result.Schema, result.ID, result.Command = report.Schema, spec.ID, append([]string{}, spec.main().Args...)
	result.UID, result.Labels = os.Getuid(), spec.Labels
	result.Directory, _ = filepath.Abs(spec.main().Dir)
	if result.UID == 0 {
		result.SudoUser = os.Getenv("SUDO_USER")
	}
	if spec.User != nil && spec.User.UID != result.UID {
		result.RunAs = new(spec.User.UID)
	}
	result.Limits.TimeoutSeconds, result.Limits.IdleTimeoutSeconds = seconds(spec.Time.Timeout), seconds(spec.Time.IdleTimeout)
	result.Limits.CPUTimeSeconds = seconds(spec.Time.CPUTime)
	result.Sidecars = nil
	for _, sidecar := range spec.sidecars() {
		result.Sidecars = append(result.Sidecars, report.Sidecar{Command: append([]string{}, sidecar.Args...)})
	}
}

// seconds is nil for no limit.
func seconds(limit time.Duration) *float64 {
	if limit <= 0 {
		return nil
	}
	return new(limit.Seconds())
}

// open opens and empties the report's file, if there is one.
func (r *recorder) open(spec *Spec) (err error) {
	r.destination.History = spec.History
	if spec.ReportFile != "" {
		r.destination.File, err = record.OpenFile(spec.ReportFile, spec.openFile)
	}
	return fault.Tag(report.CodeInvalid, fault.ReportFile, err)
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
func (r *recorder) keepScratch() { r.destination.Scratch = "" }

// addTo gives the supervisor what it needs to store the report in this process's place.
func (r *recorder) addTo(plan *protocol.Plan, files *protocol.Files) (err error) {
	plan.Destination = r.destination.Export(files)
	plan.Report, err = json.Marshal(&r.result.Report)
	return err
}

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
	if scopeDir == "" && !r.owesReport() {
		return nil
	}
	r.standby, err = standby.Start(standby.Options{
		ID: spec.ID, ScopeDir: scopeDir, File: r.destination.Rewritable().File, Dormant: spec.Subreaper,
	})
	if err != nil {
		return err
	}
	orphans.spare(r.standby.PID())
	refusal := r.result.Report
	refusal.Outcome = report.Refused
	refusal.Error = fault.New(report.CodeLost, fault.None, "the controller was lost before the command started", "")
	r.orderStandby(standby.Order{Report: &refusal})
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

// owesReport reports whether a file waits for the report, or a scratch directory for
// the verdict.
func (r *recorder) owesReport() bool {
	return r.destination.Rewritable().File != nil || r.result.Scratch != nil
}

// orderStandby says what the standby is to store, should this process die now.
func (r *recorder) orderStandby(order standby.Order) {
	if r.owesReport() {
		r.standby.Leave(order, r.destination.Rewritable())
	}
}

// commandMayRun withdraws the standby's report, which says that nothing has run.
func (r *recorder) commandMayRun() { r.orderStandby(standby.Order{}) }

// takeAccount copies the supervisor's final account into the report. The standby gets
// it too, because the supervisor will not store it once it is acknowledged.
func (r *recorder) takeAccount(final *protocol.Final, sandbox *sandboxSide) {
	final.Into(&r.result.Report)
	order := standby.Order{Report: r.draft(true), KeepScratch: true}
	if sandbox != nil {
		order.Sandbox = &sandbox.plan
	}
	r.orderStandby(order)
}

// draft is the report so far, as it would be if the controller were lost now.
func (r *recorder) draft(supervised bool) *report.Report {
	draft, cleanup := r.result.Report, *r.result.Cleanup
	draft.Cleanup, cleanup.ControllerLost, cleanup.Verdict = &cleanup, true, record.Verdict(&cleanup, supervised)
	return &draft
}

// judge gives the verdict. The last piece of evidence is whether an output pipe still has
// a writer, which finishStreams reports. That may wait long for a slow reader, so a draft
// is stored meanwhile.
func (r *recorder) judge(supervised bool, finishStreams func(nothingLeft bool) (stillWritten bool)) {
	draft, stored := r.draft(supervised), make(chan struct{})
	timer := time.AfterFunc(budget.Moment, func() {
		defer close(stored)
		r.orderStandby(standby.Order{Report: draft, KeepScratch: true})
		r.destination.Draft(draft)
	})
	cleanup := r.result.Cleanup
	cleanup.CaptureAbandoned = finishStreams(record.Verdict(cleanup, true) == report.Clean)
	if !timer.Stop() {
		<-stored
	}
	cleanup.Verdict = record.Verdict(cleanup, supervised)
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
	r.names.RenameReport(&r.result.Report)
	r.result.Cause = r.names.RenameError(r.result.Cause)
	if !r.owesReport() {
		r.standby.Kill()
	}
	r.orderStandby(standby.Order{Report: &r.result.Report})
	r.destination.Store(&r.result.Report, deadline.StoreBy())
	ctx, cancel := deadline.Within(budget.ForceTime)
	defer cancel()
	r.standby.Dismiss(ctx)
}

func (r *recorder) close() {
	_ = r.scratchLock.Close()
	r.destination.Close()
}
