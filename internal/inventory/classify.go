package inventory

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/proc"
	"github.com/cgrun/cgrun/internal/manager"
	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/internal/state/runid"
	"github.com/cgrun/cgrun/pkg/scope"
)

// startWait is how long a scope of cgrun's may lack a description, and still be
// taken for that of a run which is starting.
const startWait = time.Minute

// visitScope decides whether a cgroup named *.scope is a run, another scope of
// cgrun's or a foreign one. If it lists the scope, it has also searched below it,
// and returns the number of processes inside.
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
		// A run writes its description once its supervisor is in place, so the
		// description must be read before the supervisor is looked for.
		note, err := c.Note(live.RunKey)
		switch {
		case err == nil:
			if err := r.describe(note); err != nil {
				s.inv.warn(fmt.Errorf("%s has a damaged description: %w", c.Path(), err))
			}
			return s.visitRun(c, r, depth), true
		case !errors.Is(err, fs.ErrNotExist):
			s.skip(err)
			return 0, false
		case isControllerScope(c, unit):
			s.visitController(c, r)
			return 0, false
		case madeByCgrun(c, r, dir.Mode):
			if processes, listed, settled := s.visitUndescribed(c, r, depth); settled {
				return processes, listed
			}
		}
	}
	// init.scope holds a service manager, and is nobody's leftover.
	if !s.foreign || unit == "init.scope" {
		return 0, false
	}
	return s.visitForeign(c, r, depth), true
}

// visitRun lists a run, in the state that its cgroups show.
func (s *search) visitRun(c *scope.Cgroup, r Run, depth int) int {
	supervisors := 0
	if supervisor, err := c.Child(supervisorName); err == nil {
		supervisors = countMembers(supervisor)
		_ = supervisor.Close()
	}
	frozen := false
	if payload, err := c.Child(payloadName); err == nil {
		frozen, _ = payload.Frozen()
		r.measure(payload)
		_ = payload.Close()
	}
	r.Processes = s.visitChildren(c, depth, true, supervisorName)
	_, err := c.Note(live.StoppingKey)
	switch stopping := err == nil; {
	case supervisors == 0 && isAbandoned(c):
		if r.State = Abandoned; s.wasJustEnding(c, r, stopping) {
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

// wasJustEnding reports whether a scope that looks abandoned has been removed.
// If a run loses its controller, systemd or the standby removes the empty scope a
// moment after the supervisor has exited, and nobody holds the lock in between.
// Only waiting tells that moment from a scope that will stay.
func (s *search) wasJustEnding(c *scope.Cgroup, r Run, teardownBegan bool) bool {
	populated, err := c.Populated()
	if err != nil || populated || !teardownBegan && r.Backend != string(scope.Systemd) {
		return r.gone()
	}
	return r.awaitRemoval(context.Background(), time.Until(s.removalsDue))
}

// markNestedAsStopping corrects the state of runs within a run that is being torn
// down. That teardown kills their supervisors, and removes their scopes next.
func markNestedAsStopping(runs []Run) {
	stopping := map[string]bool{}
	for _, r := range runs {
		stopping[r.dir] = r.State == Stopping
	}
	for i, r := range runs {
		for dir := filepath.Dir(r.dir); r.State == Abandoned && len(dir) > 1; dir = filepath.Dir(dir) {
			if stopping[dir] {
				runs[i].State = Stopping
			}
		}
	}
}

// isAbandoned reports whether the scope has neither a supervisor nor a controller.
// Collect kills on that answer, so any doubt gives false.
func isAbandoned(c *scope.Cgroup) bool {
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
	// With a date in the future, a run would never be old enough to collect.
	if said.StartedAt.IsZero() || said.StartedAt.After(time.Now()) {
		said.StartedAt = r.StartedAt
	}
	r.ID, r.Command, r.Origin, r.Backend, r.Detached = said.ID, said.Command, said.Origin, said.Backend, said.Detached
	r.note = said
	// Only systemd escapes a directory's name.
	if r.Backend == string(scope.Direct) && r.dir != "" {
		r.Unit = filepath.Base(r.dir)
	}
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

// isControllerScope reports whether a detached run's controller has moved into c.
func isControllerScope(c *scope.Cgroup, unit string) bool {
	_, err := c.Note(live.ControllerKey)
	return err == nil && isControllerUnit(unit)
}

func isControllerUnit(unit string) bool {
	id, _, ok := runid.In(unit)
	return ok && unit == live.ControllerUnit(id)
}

func (s *search) visitController(c *scope.Cgroup, r Run) {
	s.add(&s.controllers, r)
	// The scope need not be empty yet: the standby of a lost controller may be in it.
	if !live.Held(c.Dir()) {
		s.add(&s.unused, r)
	}
}

// madeByCgrun recognises a scope of cgrun's that has no description. Its name or
// its mark is there from the scope's first moment to its last. The mark is the
// sticky bit where cgrun made the directory, and is in the unit where systemd did.
func madeByCgrun(c *scope.Cgroup, r Run, mode uint32) bool {
	if _, named := idOfUnit(r.Unit); named || isControllerUnit(r.Unit) || mode&unix.S_ISVTX != 0 {
		return true
	}
	runtimeDir := "/run"
	if strings.Contains(r.Cgroup, "/user@") {
		runtimeDir = userRuntimeDir(r.UID)
	}
	marked := false
	_ = asUser(r.UID, func() error { marked = manager.HasMark(runtimeDir, r.Unit); return nil })
	// An older release sets no sticky bit, so its shape has to do while it starts.
	var stat unix.Stat_t
	return marked || r.Age() < startWait && unix.Fstatat(int(c.Dir().Fd()), supervisorName, &stat, 0) == nil
}

// visitUndescribed deals with a scope of cgrun's whose run has not described
// itself. It leaves unsettled one that has processes but none of cgrun's, of
// which no more is known than of a foreign scope.
func (s *search) visitUndescribed(c *scope.Cgroup, r Run, depth int) (processes int, listed, settled bool) {
	if r.Age() < startWait {
		return 0, false, true
	}
	if live.Held(c.Dir()) {
		// The launch is suspended, or the description could not be written.
		if isControllerUnit(r.Unit) {
			return 0, false, true
		}
		if id, named := idOfUnit(r.Unit); named {
			r.ID = id
		}
		return s.visitRun(c, r, depth), true, true
	}
	if populated, err := c.Populated(); err != nil || populated {
		return 0, false, false
	}
	s.add(&s.unused, r)
	return 0, false, true
}

func (s *search) visitForeign(c *scope.Cgroup, r Run, depth int) int {
	r.Foreign, r.State = true, Running
	r.measure(c)
	r.Processes = countMembers(c) + s.visitChildren(c, depth, true, "")
	if populated, err := c.Populated(); err == nil && !populated {
		r.State = Empty
	} else if frozen, _ := c.Frozen(); frozen {
		r.State = Frozen
	}
	if pids, _ := c.PIDs(); len(pids) > 0 {
		r.oldestPID = oldest(pids)
	}
	if !r.gone() {
		s.add(&s.runs, r)
	}
	return r.Processes
}

// oldest returns the process that started first, which is most likely the one
// that the scope was made for.
func oldest(pids []int) int {
	started := make(map[int]uint64, len(pids))
	for _, pid := range pids {
		started[pid] = ^uint64(0)
		if stat, err := proc.ReadStat(pid); err == nil {
			started[pid] = stat.StartTicks
		}
	}
	return slices.MinFunc(pids, func(a, b int) int { return cmp.Compare(started[a], started[b]) })
}
