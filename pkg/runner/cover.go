package runner

import (
	"time"

	"github.com/cgrun/cgrun/internal/run/record"
	"github.com/cgrun/cgrun/internal/run/standby"
	"github.com/cgrun/cgrun/pkg/report"
)

// What the controller leaves, in case it is lost while no supervisor covers for it.

// startStandby starts one if this process's death could leave more than a gap in
// the history. systemd removes an empty unit by itself.
func (p *Process) startStandby() (err error) {
	var scopeDir string
	if p.placement != nil {
		if p.placement.Alone {
			return nil
		}
		scopeDir = p.placement.Dir()
	}
	if scopeDir == "" && !p.owesReport() {
		return nil
	}
	p.standby, err = standby.Start(standby.Options{
		ID: p.spec.ID, ScopeDir: scopeDir, File: p.destination.Rewritable().File, Dormant: p.spec.Subreaper,
	})
	if err != nil {
		return err
	}
	p.orphanage.spare(p.standby.PID())
	refusal := p.result.Report
	refusal.Outcome, refusal.Error = report.Refused, &report.Error{Cause: "the controller was lost before the command started"}
	p.leave(standby.Order{Report: &refusal})
	return nil
}

// owesReport reports whether a file waits for the report, or a scratch directory
// for its verdict.
func (p *Process) owesReport() bool {
	return p.destination.Rewritable().File != nil || p.result.Scratch != nil
}

// leave says what the standby is to store, should this process die now.
func (p *Process) leave(order standby.Order) {
	if p.owesReport() {
		p.standby.Leave(order, p.destination.Rewritable())
	}
}

// leaveAccount leaves the supervisor's account, which is all there is until the
// supervisor has gone.
func (p *Process) leaveAccount() {
	order := standby.Order{Report: p.draft(true), KeepScratch: true}
	if p.sandbox != nil {
		order.Sandbox = &p.sandbox.planned
	}
	p.leave(order)
}

// draft is the report so far, as a lost controller's.
func (p *Process) draft(supervised bool) *report.Report {
	draft, cleanup := p.result.Report, *p.result.Cleanup
	draft.Cleanup, cleanup.ControllerLost, cleanup.Verdict = &cleanup, true, record.Verdict(&cleanup, supervised)
	return &draft
}

// draftSoon stores a draft if the output keeps this process waiting for a reader.
func (p *Process) draftSoon(supervised bool) (cancel func()) {
	const soon = 100 * time.Millisecond
	draft := p.draft(supervised)
	stored := make(chan struct{})
	timer := time.AfterFunc(soon, func() {
		defer close(stored)
		p.leave(standby.Order{Report: draft, KeepScratch: true})
		p.destination.Draft(draft)
	})
	return func() {
		if !timer.Stop() {
			<-stored
		}
	}
}
