package runner

import (
	"time"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/state/live"
)

// publish describes the run to operators, on its scope. Without the note the run
// is as safe, only harder to find.
func (p *Process) publish() {
	if p.scope == nil {
		return
	}
	spec, r := p.spec, &p.result.Report
	note := live.Note{
		ID: r.ID, Command: r.Command, Origin: r.Origin, Limits: r.Limits, Sandbox: r.Sandbox,
		Backend: string(p.placement.Backend), Leader: p.groups[0].PID, Detached: spec.Detached,
		StopSignal: units.SignalName(spec.StopSignal), GraceSeconds: new(spec.Grace.Seconds()),
		Scratch: p.destination.Scratch,
	}
	if spec.History != nil {
		note.HistoryDir = spec.History.Dir
	}
	for _, group := range p.groups[1 : 1+len(spec.Sidecars)] {
		note.SidecarLeaders = append(note.SidecarLeaders, group.PID)
	}
	if spec.Timeout > 0 {
		note.Deadline = time.Now().Add(spec.Timeout)
	}
	_ = p.scope.Root.SetNote(live.RunKey, note.Encode())
}
