package runner

import (
	"time"

	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner/internal/record"
	"github.com/cgrun/cgrun/pkg/runner/internal/standby"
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
	if p.standby, err = standby.Start(p.spec.ID, scopeDir, p.destination); err == nil {
		p.orphanage.spare(p.standby.PID())
	}
	return err
}

// owesReport reports whether a file waits for the report, or a scratch directory
// for its verdict.
func (p *Process) owesReport() bool {
	return p.destination.Rewritable().File != nil || p.result.Scratch != nil
}

// leave gives the standby the report as it stands. Only the final one may remove
// the scratch directory.
func (p *Process) leave(r *report.Report, final bool) {
	destination := p.destination
	if !final {
		destination.Scratch = ""
	}
	if p.owesReport() {
		p.standby.Leave(r, destination)
	}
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
		p.leave(draft, false)
		p.destination.Draft(draft)
	})
	return func() {
		if !timer.Stop() {
			<-stored
		}
	}
}
