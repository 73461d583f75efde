package controller

import (
	"time"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/state/live"
)

// newNote describes a run that is about to be released, for "cgrun list" and the like.
func newNote(spec *Spec, recorder *recorder) live.Note {
	r := &recorder.result.Report
	note := live.Note{
		ID: r.ID, Command: r.Command, Origin: r.Origin, Unit: r.Unit, Boot: r.Boot,
		Limits: r.Limits, Sandbox: r.Sandbox, Detached: spec.Detached, Snapshot: spec.Snapshot,
		StopSignal: units.SignalName(spec.StopSignal), GraceSeconds: new(spec.Time.Grace.Seconds()),
		SidecarLeaders: make([]int, len(spec.sidecars())),
	}
	if r.Scratch != nil {
		note.Scratch = r.Scratch.Path
	}
	if history := recorder.destination.History; history != nil {
		note.HistoryDir = history.Dir
	}
	if spec.Time.Timeout > 0 {
		note.Deadline = time.Now().Add(spec.Time.Timeout)
	}
	return note
}

// publish adds the leaders and the back end to note, and attaches it to the scope if
// there is one. If that fails the run is just as safe, only harder to find.
func (t *ownedTree) publish(note live.Note) live.Note {
	note.Leader = t.groups[0].PID
	for i := range note.SidecarLeaders {
		note.SidecarLeaders[i] = t.groups[1+i].PID
	}
	if t.scope != nil {
		note.Backend = string(t.placement.Backend)
		_ = t.scope.Root.SetNote(live.RunKey, note.Encode())
	}
	return note
}

// markStopping tells operators that the teardown has begun.
func (t *ownedTree) markStopping() {
	if t.scope != nil {
		_ = t.scope.Root.SetNote(live.StoppingKey, []byte("1"))
	}
}
