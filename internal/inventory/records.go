package inventory

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/state/history"
	"github.com/cgrun/cgrun/internal/state/layout"
	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/internal/state/runlog"
	"github.com/cgrun/cgrun/pkg/report"
)

// starting is the state of a run that has a marker and has not been launched yet.
// List leaves such a run out.
const starting State = "starting"

// histories returns, by user, the histories that the caller may read.
func (inv Inventory) histories() map[int]report.History {
	if inv.History == nil {
		return nil
	}
	all := map[int]report.History{os.Geteuid(): *inv.History}
	if os.Geteuid() != 0 {
		return all
	}
	homes, err := homes()
	inv.warn(err)
	for uid, home := range homes {
		dir := layout.HistoryIn(home)
		// Accounts may share a home.
		var stat unix.Stat_t
		if dir != "" && asUser(uid, func() error { return unix.Stat(dir, &stat) }) == nil && int(stat.Uid) == uid {
			all[uid] = report.History{Dir: dir}
		}
	}
	return all
}

// eachRecord visits the records of one user whose ids start with prefix.
func (inv Inventory) eachRecord(uid int, h report.History, prefix string, visit func(*report.Report)) {
	var skipped []error
	inv.warn(asUser(uid, func() error {
		skipped = history.Each(h, prefix, func(record *report.Report) {
			record.UID = uid
			visit(record)
		})
		return nil
	}))
	for _, err := range skipped {
		inv.warn(err)
	}
}

// finished returns the recorded runs whose ids start with prefix.
func (inv Inventory) finished(prefix string) (runs []Run) {
	for uid, h := range inv.histories() {
		runs = append(runs, inv.finishedOf(uid, h, prefix)...)
	}
	return runs
}

func (inv Inventory) finishedOf(uid int, h report.History, prefix string) (runs []Run) {
	inv.eachRecord(uid, h, prefix, func(record *report.Report) {
		r := Run{
			ID: record.ID, Unit: record.Unit, State: Finished, Command: record.Command, Origin: record.Origin,
			MemoryBytes: record.Usage.MemoryPeakBytes, CPUSeconds: record.Usage.CPUSeconds,
			EndedAt: record.EndedAt, Outcome: record.Outcome, Status: record.Status, ExitStatus: new(record.ExitStatus()),
			note: live.Note{Boot: record.Boot}, history: h,
		}
		if c := record.Cleanup; c != nil {
			r.Unit, r.Backend, r.Cgroup, r.Verdict = cmp.Or(c.Cgroup.Unit, r.Unit), c.Cgroup.Backend, c.Cgroup.Path, c.Verdict
		}
		runs = append(runs, r)
	})
	return runs
}

// marked returns the runs that have a marker, each in the state that it has if it
// turns out to have no scope. The markers must be read before the scopes: a run
// says in its marker that it is launched only after its scope can be found.
func (inv Inventory) marked() (runs []Run) {
	if inv.History == nil || inv.Root != "" {
		return nil // Without a search of all cgroups, every scope might seem gone.
	}
	for uid, h := range inv.histories() {
		runs = append(runs, inv.markedIn(uid, h.Dir, h)...)
	}
	for uid, dirs := range layout.RuntimeDirs() {
		for _, dir := range dirs {
			runs = append(runs, matching(inv.markedIn(uid, dir, report.History{}), func(r Run) bool { return r.State != Finished })...)
		}
	}
	return runs
}

func (inv Inventory) markedIn(uid int, dir string, h report.History) (runs []Run) {
	var markers []live.Marked
	inv.warn(asUser(uid, func() error {
		markers = live.Markers(dir)
		return nil
	}))
	for _, marker := range markers {
		note := marker.Note
		r := Run{
			ID: note.ID, Unit: note.Unit, Detached: note.Detached, Command: note.Command, Origin: note.Origin,
			Backend: note.Backend, note: note, history: h, markerDir: dir,
		}
		switch r.UID = uid; {
		case !marker.Held:
			r.State = Finished
		case note.Leader == 0:
			r.State = starting
		case note.Backend == "":
			r.State = Running
		default:
			r.State = Stopping
		}
		runs = append(runs, r)
	}
	return runs
}

// withRecords returns the runs of both lists, each once. A record describes a run
// better than a marker that nobody holds, and worse than anything else.
func withRecords(present, recorded []Run) []Run {
	unfinished := matching(present, func(r Run) bool { return r.State != Finished })
	runs := slices.Concat(unfinished, absent(slices.Clone(recorded), unfinished, idOf))
	return append(runs, absent(slices.Clone(present), runs, idOf)...)
}

func idOf(r Run) string { return r.ID }

// logged finds a detached run that has a log, where it has neither scope, marker
// nor record. An older release started it, or its disk was full.
func (inv Inventory) logged(id string) (runs []Run) {
	for uid, h := range inv.histories() {
		r := Run{ID: id, State: Finished, Detached: true, history: h}
		r.UID = uid
		if log, err := r.openLog(); err == nil {
			if log.Active() {
				r.State = Running
			}
			_ = log.Close()
			runs = append(runs, r)
		}
	}
	return runs
}

func (r Run) openLog() (log *runlog.Reader, err error) {
	place, id := r.history, r.ID
	if s := r.step; s != nil {
		place, id = runlog.OfSteps(&s.run.history, s.run.ID), strconv.Itoa(s.number)
	}
	err = asUser(r.UID, func() error {
		log, err = runlog.Open(place, id)
		return err
	})
	return log, err
}

// record reads r's final report. The error wraps fs.ErrNotExist if there is none.
func (r Run) record() (record *report.Report, err error) {
	if r.history.Dir == "" {
		return nil, fmt.Errorf("%s keeps no record: %w", r.ID, fs.ErrNotExist)
	}
	err = asUser(r.UID, func() error {
		if record, err = r.history.Load(r.ID); err == nil {
			record.UID = r.UID
		}
		return err
	})
	return record, err
}

// openMarker returns r's marker, or nil if it has none.
func (r Run) openMarker() (marker *os.File) {
	if dir := cmp.Or(r.markerDir, r.history.Dir); dir != "" {
		_ = asUser(r.UID, func() (err error) {
			marker, err = layout.Marker.Open(dir, r.ID)
			return err
		})
	}
	return marker
}

// unfinished reports whether one of r's processes has yet to store its record.
func (r Run) unfinished() bool {
	marker := r.openMarker()
	if marker == nil {
		return false
	}
	defer marker.Close()
	return layout.Held(marker)
}
