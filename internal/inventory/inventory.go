package inventory

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/pkg/report"
)

// Inventory says where to look. The zero value sees every scope and no record.
type Inventory struct {
	// Root is the cgroup directory to search. If empty, it is the whole
	// hierarchy.
	Root string
	// History holds the caller's records. If nil, no user's are listed.
	History *report.History
	// Warn, if set, is told of each thing that is skipped, such as a damaged
	// record. It may be called from several goroutines at once.
	Warn func(error)
}

// State is what a run is doing.
type State string

// States lists every state.
func States() []State { return []State{Running, Stopping, Frozen, Abandoned, Finished, Empty, Failed} }

// The states of cgrun's own runs.
const (
	Running State = "running"
	// Stopping means that the teardown has begun, and the final report is not stored yet.
	Stopping State = "stopping"
	Frozen   State = "frozen"
	// Abandoned means that the scope is there, and neither its supervisor nor
	// its controller is.
	Abandoned State = "abandoned"
	// Finished means that only the record is left. If the run could store none, it
	// has no Outcome.
	Finished State = "finished"
)

// A foreign scope is Running, Frozen, or one of these.
const (
	Empty State = "empty"
	// Failed is a unit that its manager keeps after its cgroup has gone.
	Failed State = "failed"
)

// Run is a run, or a foreign scope, as it was at one moment. A figure that the
// host cannot give is nil.
type Run struct {
	// ID is the unit's name for a foreign scope.
	ID    string `json:"id"`
	Unit  string `json:"unit"`
	State State  `json:"state"`
	// Foreign means that cgrun did not make the scope.
	Foreign  bool     `json:"foreign,omitempty"`
	Detached bool     `json:"detached,omitempty"`
	Command  []string `json:"command"`
	// Origin's UID is the owner of the cgroup or of the record's file. What the run
	// itself says of its user is ignored.
	report.Origin
	// User is the name of UID, or else its number.
	User    string `json:"user"`
	Backend string `json:"backend,omitempty"`
	// Cgroup is the scope's path, as /proc/PID/cgroup gives it.
	Cgroup string `json:"cgroup,omitempty"`

	// Processes leaves out cgrun's own.
	Processes int `json:"processes"`
	// MemoryBytes is the use now, or the peak of a finished run.
	MemoryBytes *int64   `json:"memory_bytes,omitempty"`
	CPUSeconds  *float64 `json:"cpu_seconds,omitempty"`

	// The rest is set only for a finished run.
	EndedAt time.Time      `json:"ended_at,omitzero"`
	Outcome report.Outcome `json:"outcome,omitempty"`
	report.Status
	Verdict report.Verdict `json:"verdict,omitempty"`
	// ExitStatus is what the cgrun command exited with. It is nil if there is no record.
	ExitStatus *int `json:"exit_status,omitempty"`

	// dir and inode identify the scope's cgroup. A path can be used again by a later
	// run, but the kernel never reuses a cgroup's inode number.
	dir   string
	inode uint64
	// oldestPID is the process whose command line stands for a foreign scope.
	oldestPID int
	// note is what the run says of itself.
	note live.Note
	// history is where its record is, or will be.
	history report.History
	// markerDir is set for a run that was found by its marker.
	markerDir string
	// step is set if this is not a run, but one of a run's steps.
	step *stepOfRun
}

// Include adds to what List returns.
type Include struct {
	// Finished adds the runs that have a record.
	Finished bool
	// Foreign adds the scopes that cgrun did not make, failed units included.
	Foreign bool
}

// ErrEnded is wrapped by an operation on a run whose scope is gone.
var ErrEnded = errors.New("the run has ended")

// List returns the runs, oldest first. One that starts or ends meanwhile may
// be left out.
func (inv Inventory) List(include Include) ([]Run, error) {
	marked := matching(inv.marked(), func(r Run) bool { return r.State != starting && (r.State != Finished || include.Finished) })
	found, err := inv.findScopes(include.Foreign)
	if err != nil {
		return nil, err
	}
	runs := slices.Concat(found.runs, absent(marked, found.runs, idOf))
	if include.Foreign {
		runs = append(runs, absent(inv.failedScopes(), runs, func(r Run) string { return r.Unit })...)
	}
	if include.Finished {
		runs = withRecords(runs, inv.finished(""))
	}
	addDisplayFields(runs)
	slices.SortFunc(runs, func(a, b Run) int {
		return cmp.Or(a.StartedAt.Compare(b.StartedAt), cmp.Compare(a.ID, b.ID), cmp.Compare(a.UID, b.UID))
	})
	return runs, nil
}

// absent returns those of more whose owner has no run of that name in runs.
func absent(more, runs []Run, name func(Run) string) []Run {
	type key struct {
		uid  int
		name string
	}
	listed := make(map[key]bool, len(runs))
	for _, r := range runs {
		listed[key{r.UID, name(r)}] = true
	}
	return slices.DeleteFunc(more, func(r Run) bool { return listed[key{r.UID, name(r)}] })
}

// Age is the time since the run started, or 0 if that is not known.
func (r Run) Age() time.Duration {
	if r.StartedAt.IsZero() {
		return 0
	}
	return max(0, time.Since(r.StartedAt))
}

// Duration is how long the run lasted, or has lasted so far. It is 0 if that is not known.
func (r Run) Duration() time.Duration {
	if r.State != Finished {
		return r.Age()
	}
	if r.StartedAt.IsZero() {
		return 0
	}
	return max(0, r.EndedAt.Sub(r.StartedAt))
}

// supervised reports whether, when the run was listed, cgrun's own processes were
// there to act on a request to stop.
func (r Run) supervised() bool {
	return !r.Foreign && r.State != Abandoned && r.dir != ""
}

func (inv Inventory) warn(err error) {
	if err != nil && inv.Warn != nil {
		inv.Warn(err)
	}
}
