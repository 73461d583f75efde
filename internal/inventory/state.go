package inventory

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/proc"
	"github.com/cgrun/cgrun/internal/run/detach"
	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/internal/state/runid"
	"github.com/cgrun/cgrun/pkg/scope"
)

// startWait is how long a scope that looks like a run's may lack its note and
// still be taken for one that is starting.
const startWait = time.Minute

// visitScope decides what a cgroup named *.scope is. If it lists it, it also
// searches it, and returns the number of processes inside.
func (s *search) visitScope(c *scope.Cgroup, unit string, depth int) (processes int, listed bool) {
	// A manager that delegates a cgroup hands over the directory, but not
	// cgroup.kill. Only whoever made a scope may claim it as a run.
	var dir, kill unix.Stat_t
	fd := int(c.Dir().Fd())
	if unix.Fstat(fd, &dir) != nil || unix.Fstatat(fd, "cgroup.kill", &kill, 0) != nil {
		return 0, false
	}
	if s.caller != 0 && int(dir.Uid) != s.caller {
		return 0, false
	}
	r := Run{ID: unit, Unit: unit, Cgroup: c.Path(), dir: c.Dir().Name(), inode: dir.Ino}
	r.UID, r.StartedAt = int(dir.Uid), time.Unix(dir.Mtim.Unix())
	if dir.Uid == kill.Uid {
		// A run writes its note once its supervisor is in place, so the note
		// must be read before the supervisor is looked for.
		note, err := c.Note(live.RunKey)
		if err == nil {
			return s.visitRun(c, r, note, depth), true
		}
		if !errors.Is(err, fs.ErrNotExist) {
			s.skip(err)
			return 0, false
		}
		if s.visitUnnoted(c, r) {
			return 0, false
		}
	}
	// init.scope holds a service manager, and is nobody's leftover.
	if !s.foreign || unit == "init.scope" {
		return 0, false
	}
	return s.visitForeign(c, r, depth), true
}

func (s *search) visitRun(c *scope.Cgroup, r Run, note []byte, depth int) int {
	if err := r.describe(note); err != nil {
		s.inv.warn(fmt.Errorf("%s has a damaged description: %w", c.Path(), err))
	}
	supervisors := 0
	if supervisor, err := c.Child(supervisorName); err == nil {
		supervisors = members(supervisor)
		_ = supervisor.Close()
	}
	frozen := false
	if payload, err := c.Child(payloadName); err == nil {
		frozen, _ = payload.Frozen()
		r.measure(payload)
		_ = payload.Close()
	}
	r.Processes = s.below(c, depth, true, supervisorName)
	_, err := c.Note(live.StoppingKey)
	switch stopping := err == nil; {
	case supervisors == 0 && abandoned(c):
		if r.State = Abandoned; r.gone() {
			return 0
		}
	case supervisors == 0, stopping:
		r.State = Stopping
	case frozen:
		r.State = Frozen
	default:
		r.State = Running
	}
	s.add(&s.runs, r)
	return supervisors + r.Processes
}

// abandoned is the test that a kill rests on, so it fails on any doubt.
func abandoned(c *scope.Cgroup) bool {
	supervisor, err := c.Child(supervisorName)
	if err != nil {
		return live.Vanished(err) && !live.Held(c.Dir())
	}
	defer supervisor.Close()
	populated, err := supervisor.Populated()
	return err == nil && !populated && !live.Held(c.Dir())
}

// describe fills r from what the run says of itself.
func (r *Run) describe(note []byte) error {
	if id, ok := idOfUnit(r.Unit); ok {
		r.ID = id
	}
	var said live.Note
	if err := json.Unmarshal(note, &said); err != nil {
		return err
	}
	if err := runid.Check(said.ID); err != nil {
		return err
	}
	said.UID = r.UID
	// A date in the future would put a run beyond every --older-than.
	if said.StartedAt.IsZero() || said.StartedAt.After(time.Now()) {
		said.StartedAt = r.StartedAt
	}
	r.ID, r.Command, r.Origin, r.Backend, r.Detached = said.ID, said.Command, said.Origin, said.Backend, said.Detached
	r.note = said
	if filepath.IsAbs(said.HistoryDir) {
		r.history.Dir = said.HistoryDir
	}
	return nil
}

func (r *Run) measure(c *scope.Cgroup) {
	r.MemoryBytes = c.CurrentMemory()
	if used, err := c.CPUTime(); err == nil {
		r.CPUSeconds = new(used.Seconds())
	}
}

// visitUnnoted reports whether a scope without a note is cgrun's all the same:
// a run that is starting or never got that far, or a detached controller's.
func (s *search) visitUnnoted(c *scope.Cgroup, r Run) bool {
	id, rest, named := idIn(r.Unit)
	controller := named && r.Unit == detach.Unit(id)
	named = controller || named && rest == scopeSuffix
	_, err := c.Note(detach.Note)
	settled := controller && err == nil

	if r.Age() < startWait && !settled {
		// With --unit, only its shape gives a starting run away.
		var stat unix.Stat_t
		return named || unix.Fstatat(int(c.Dir().Fd()), supervisorName, &stat, 0) == nil
	}
	// A lost controller's standby may be in its scope for a moment yet.
	if populated, err := c.Populated(); named && (settled || !populated) && err == nil && !live.Held(c.Dir()) {
		s.add(&s.husks, r)
		return true
	}
	return settled
}

func (s *search) visitForeign(c *scope.Cgroup, r Run, depth int) int {
	r.Foreign, r.State = true, Running
	r.measure(c)
	r.Processes = members(c) + s.below(c, depth, true, "")
	if populated, err := c.Populated(); err == nil && !populated {
		r.State = Empty
	} else if frozen, _ := c.Frozen(); frozen {
		r.State = Frozen
	}
	if pids, _ := c.PIDs(); len(pids) > 0 {
		r.eldest = eldest(pids)
	}
	if !r.gone() {
		s.add(&s.runs, r)
	}
	return r.Processes
}

// eldest returns the process that started first, which is most likely the one
// that the scope was made for.
func eldest(pids []int) int {
	started := make(map[int]uint64, len(pids))
	for _, pid := range pids {
		started[pid] = ^uint64(0)
		if stat, err := proc.ReadStat(pid); err == nil {
			started[pid] = stat.StartTicks
		}
	}
	return slices.MinFunc(pids, func(a, b int) int { return cmp.Compare(started[a], started[b]) })
}
