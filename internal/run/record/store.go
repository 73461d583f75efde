// Package record is the one writer of a run's report. Whichever process sees the run
// end hands its [Observations] to [Destination.Store]: the controller, the supervisor
// or the standby if the controller is lost, or whoever stops an abandoned run.
//
// A report is provisional while a controller lives that may still change it. It then
// goes under other names than the final one, in the history and beside the report's
// file. If the controller dies, the standby makes it final. Where there is no standby,
// readers of the history take it for final once nobody holds the run's marker.
package record

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/jsonout"
	"github.com/cgrun/cgrun/internal/sandbox/launch"
	"github.com/cgrun/cgrun/internal/state/history"
	"github.com/cgrun/cgrun/internal/state/journal"
	"github.com/cgrun/cgrun/internal/state/layout"
	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/internal/state/runlog"
	"github.com/cgrun/cgrun/internal/state/scratch"
	"github.com/cgrun/cgrun/pkg/report"
)

// UnattendedTime bounds a Store for which nobody is waiting.
const UnattendedTime = time.Minute

// Observations are what one process knows of how a run ended.
type Observations struct {
	// Report has the outcome and each layer's evidence. Store completes it in place.
	Report *report.Report
	// Supervised says that the supervisor delivered its evidence.
	Supervised bool
	// ControllerLost says that another process stores the report in the controller's place.
	ControllerLost bool
	// Provisional says that the controller lives, and will store the final report unless it dies.
	Provisional bool
	// Delivered says that the controller has finished with the run's output, and has
	// put any loss of it in Report.
	Delivered bool
	// KeepScratch keeps the scratch directory even after a clean verdict.
	KeepScratch bool
	// Sandbox is set if its Finish has yet to be called.
	Sandbox *launch.Plan
}

// Store completes the report and writes it to the file and the history. Unless it is
// provisional, Store then removes the scratch directory if the verdict is clean, tells
// the journal if it is not, and lets go of whoever waits for the run.
//
// What fails, or is not done by the deadline, is added to the report's warnings. The
// exception is the history, whose failure is no concern of the run and is only returned.
func (d *Destination) Store(o Observations, deadline time.Time) (historyErr error) {
	r := o.Report
	d.ReleaseUnit()
	r.Warnings = slices.Clip(r.Warnings)
	if o.Sandbox != nil {
		r.Warnings = append(r.Warnings, o.Sandbox.Finish(r.Sandbox, o.Provisional)...)
	}
	if o.Provisional {
		d.handOver(r)
	}
	d.complete(o)
	if o.Provisional {
		return d.writeProvisional(r)
	}

	if o.ControllerLost && d.ControlSocket != "" {
		_ = os.Remove(d.ControlSocket) // If that fails, gc removes it.
	}
	inFile := d.writeFile(r, deadline)
	historyErr = d.save(r)
	if r.Scratch != nil && !r.Scratch.Kept && (!inFile || !d.removeScratch(r, deadline)) {
		r.Scratch.Kept = true
		if d.File != nil && d.File.regular {
			_ = d.File.write(r, deadline)
		}
		_ = d.save(r)
	}
	journal.Send(r)
	if d.holdsBack(r) {
		d.Printing.destination.marker, d.marker = d.marker, live.Marker{}
	}
	d.endMarker(historyErr)
	return historyErr
}

// holdsBack reports whether r's record must wait until its output is printed.
func (d *Destination) holdsBack(r *report.Report) bool {
	return d.Printing != nil && r.ExitStatus() == 0 && d.markedInHistory(r.ID)
}

// markedInHistory reports whether readers of the history will know that a provisional
// report is not final.
func (d *Destination) markedInHistory(id string) bool {
	return d.History != nil && d.marker.Path == layout.Marker.Path(d.History.Dir, id)
}

// endMarker lets go of whoever waits for the run. If the record could not be stored, the
// marker stays in its place, so that the unit name does not come to mean an earlier run.
func (d *Destination) endMarker(historyErr error) {
	if historyErr == nil {
		d.marker.Remove()
	} else {
		d.marker.Release()
	}
}

// complete gives the report its verdict, and all else that follows from o.
func (d *Destination) complete(o Observations) {
	r := o.Report
	if c := r.Cleanup; c != nil {
		c.Verdict, c.ControllerLost = Verdict(c, o.Supervised), o.ControllerLost || o.Provisional
		if c.ControllerLost && d.Relayed && !o.Delivered {
			noteUndelivered(r)
		}
	}
	if d.Logged && d.History != nil {
		if lost := runlog.Lost(*d.History, r.ID); lost > 0 {
			r.Warnings = append(r.Warnings, fmt.Sprintf("%d bytes of output could not be written to the log in %s", lost, d.History.Dir))
		}
	}
	switch removable := d.Scratch != "" && !o.KeepScratch && !o.Provisional; {
	case removable && r.Cleanup == nil:
		// Nothing ran, so the directory is empty, if it was made at all.
		_ = os.Remove(d.Scratch)
		r.Scratch = nil
	case r.Scratch != nil:
		r.Scratch = &report.Scratch{Path: r.Scratch.Path, Kept: !removable || r.Cleanup.Verdict != report.Clean}
	}
	if r.EndedAt = time.Now(); r.Boot != nil {
		r.Boot = &report.Boot{ID: r.Boot.ID, StartedSeconds: r.Boot.StartedSeconds, EndedSeconds: live.SinceBoot()}
	}
	d.Names.RenameReport(r)
}

const undelivered = "the controller was lost before it had passed on all of the output"

// noteUndelivered keeps a run whose output died with its controller from passing for a success.
func noteUndelivered(r *report.Report) {
	if r.Error == nil && r.ExitCode != nil && *r.ExitCode == 0 {
		r.Error = fault.New(report.CodeStreamFailed, fault.None, undelivered, "")
	} else {
		r.Warnings = append(r.Warnings, undelivered)
	}
}

func (d *Destination) writeProvisional(r *report.Report) error {
	if d.File != nil {
		d.File.writeProvisional(r)
	}
	if !d.markedInHistory(r.ID) {
		return nil
	}
	return history.SaveProvisional(*d.History, r)
}

// writeFile reports whether the file, if there is one, has the report.
func (d *Destination) writeFile(r *report.Report, deadline time.Time) bool {
	if d.File == nil {
		return true
	}
	err := d.File.write(r, deadline)
	if err != nil {
		r.Warnings = append(r.Warnings, err.Error())
	}
	return err == nil || errors.Is(err, jsonout.ErrShortened)
}

func (d *Destination) save(r *report.Report) error {
	if d.History == nil {
		return nil
	}
	if d.holdsBack(r) {
		return d.Printing.hold(*d.History, r)
	}
	return history.Save(*d.History, r)
}

func (d *Destination) removeScratch(r *report.Report, deadline time.Time) (removed bool) {
	err := scratch.RemoveBy(deadline, d.Scratch)
	if err != nil {
		r.Warnings = append(r.Warnings, fmt.Sprintf("cannot %v", err))
	}
	return err == nil
}
