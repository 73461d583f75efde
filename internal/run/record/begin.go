package record

import (
	"errors"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/manager"
	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/pkg/report"
)

// Begin makes the run known in its history, before anything is launched. From now
// until the final Store, whoever waits for the run keeps waiting. unit is the name
// that the caller chose, if any.
func (d *Destination) Begin(r *report.Report, unit string) {
	// A name that no unit can have is refused later, and can never be looked up.
	if name, err := manager.UnitName(unit, ".scope"); unit != "" && err == nil {
		r.Unit = name
		if id := live.BootID(); id != "" {
			r.Boot = &report.Boot{ID: id, StartedSeconds: live.SinceBoot()}
		}
		d.unit, d.unitErr = live.OpenUnitLock()
	}
	if d.History == nil {
		return
	}
	// A full disk or a read-only home costs the marker, and never the run.
	var err error
	d.marker, err = live.Mark(d.History.Dir, live.Note{ID: r.ID, Command: r.Command, Origin: r.Origin, Unit: r.Unit, Boot: r.Boot, Detached: d.Logged})
	if errors.Is(err, live.ErrInUse) {
		d.History = nil
		r.Warnings = append(r.Warnings, "this run keeps no record, because a live run has the same id")
	}
}

// TakeUnit locks the run's unit name, if its caller chose one, or refuses the run.
// Runs that share the lock exclude only those that do not.
func (d *Destination) TakeUnit(r *report.Report, shared bool) error {
	err := d.unit.Take(r.Unit, shared)
	if errors.Is(err, live.ErrInUse) {
		return fault.New(report.CodeInUse, fault.Unit, "the unit name "+r.Unit+" is in use", "choose another "+fault.Unit.String())
	}
	if err != nil {
		d.unitErr = err
	}
	// Of two launches that overlap, the one that gets the name later is the later run.
	if r.Boot != nil {
		r.Boot.StartedSeconds = live.SinceBoot()
	}
	return nil
}

// ReleaseUnit frees the unit name for the next run. The run's processes must be gone.
func (d *Destination) ReleaseUnit() { d.unit.Release() }

// Launched says in the run's marker that its command is about to run. If the run has
// a scope, the note must be on that already.
func (d *Destination) Launched(r *report.Report, note live.Note) {
	_ = d.marker.Update(note)
	if note.Backend != "" {
		return
	}
	// Without a scope, only a marker lets the run be found, and only the lock guards its name.
	if d.marker.File == nil {
		d.marker, _ = live.MarkWithoutHistory(note)
	}
	if d.unitErr != nil {
		r.Warnings = append(r.Warnings, "cannot keep other runs from using the unit name: "+d.unitErr.Error())
	}
}
