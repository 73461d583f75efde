package inventory

import (
	"context"
	"errors"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/internal/linux/proc"
	"github.com/cgrun/cgrun/internal/run/standby"
	"github.com/cgrun/cgrun/internal/snapshot"
	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/pkg/scope"
)

// detachedWait is how long a detached controller is given to finish. It may have
// a large scratch directory to remove.
const detachedWait = 2 * killWait

// ownProcesses follows a run's controller and standby, which live outside the
// run's scope, so that Stop can wait for them and name any that is left.
//
// A detached controller has a scope of its own, so it can be resumed as a proven
// member of that. Any other belongs to somebody's shell or program, and is only
// watched: its PID is never used for a signal.
type ownProcesses struct {
	run Run
	// lock is the scope's, which the controller holds until it has finished. It is
	// nil if the scope has gone, or if the caller holds the lock itself.
	lock *live.Lock
	// controllerPID is the supervisor's parent, or 0.
	controllerPID int

	// The rest is set only if the controller has a scope.
	controllerScope  Run
	controllerCgroup *scope.Cgroup
	members          map[int]*pidfd.Handle
}

// findOwnProcesses must be called before the run is asked to stop. root is the
// run's scope if that is supervised, and otherwise nil.
func (r Run) findOwnProcesses(root *scope.Cgroup) *ownProcesses {
	o := &ownProcesses{run: r}
	if root != nil {
		o.lock, _ = live.OpenLock(root.Dir())
		o.controllerPID = supervisorsParent(root)
	}
	o.controllerScope = r.findControllerScope()
	if c, err := o.controllerScope.open(); err == nil && isControllerScope(c, o.controllerScope.Unit) {
		o.controllerCgroup, o.members = c, holdMembers(c)
	} else {
		_ = c.Close()
	}
	return o
}

func supervisorsParent(root *scope.Cgroup) int {
	supervisor, err := root.Child(supervisorName)
	if err != nil {
		return 0
	}
	defer supervisor.Close()
	pids, _ := supervisor.PIDs()
	for _, pid := range pids {
		if stat, err := proc.ReadStat(pid); err == nil && !slices.Contains(pids, stat.Parent) {
			return stat.Parent
		}
	}
	return 0
}

// findControllerScope returns the zero Run if there is none. A run chooses its
// own id, so the scope must also have the run's owner.
func (r Run) findControllerScope() Run {
	unit := live.ControllerUnit(r.ID)
	if r.dir == "" {
		found, _ := Inventory{}.findScopes(false)
		for _, c := range found.controllers {
			if c.Unit == unit && c.UID == r.UID {
				return c
			}
		}
		return Run{}
	}
	beside := filepath.Join(filepath.Dir(r.dir), unit)
	var stat unix.Stat_t
	if !r.Detached || unix.Stat(beside, &stat) != nil || int(stat.Uid) != r.UID {
		return Run{}
	}
	return Run{Unit: unit, Cgroup: path.Join(path.Dir(r.Cgroup), unit), dir: beside, inode: stat.Ino}
}

// holdMembers opens a pidfd of each process in c. They are waited for by pidfd
// because a controller leaves its cgroup before it exits.
func holdMembers(c *scope.Cgroup) map[int]*pidfd.Handle {
	held := map[int]*pidfd.Handle{}
	pids, _ := c.PIDs()
	// There are two or three, unless the cgroup's owner has put others there.
	for _, pid := range pids[:min(len(pids), 8)] {
		if handle, err := pidfd.Open(pid); err == nil {
			held[pid] = handle
		}
	}
	// A PID may have been reused before its pidfd was opened.
	pids, _ = c.PIDs()
	for pid, handle := range held {
		if !slices.Contains(pids, pid) {
			_ = handle.Close()
			delete(held, pid)
		}
	}
	return held
}

// resume wakes a detached controller and its standby, if they are frozen or stopped.
func (o *ownProcesses) resume(e *Evidence) {
	if o.controllerCgroup != nil {
		e.warn(resume(o.controllerCgroup))
	}
}

func resume(c *scope.Cgroup) error {
	pids, _ := c.PIDs()
	_, err := c.Signal(pids, syscall.SIGCONT)
	return errors.Join(err, c.Thaw())
}

// await waits for the processes to finish. It adds to e those that do not, or
// else the report that they stored.
func (o *ownProcesses) await(ctx context.Context, e *Evidence) {
	if o.controllerCgroup != nil {
		o.awaitDetached(ctx, e)
	} else {
		o.awaitController(ctx, e)
	}
	if len(e.OwnProcesses) == 0 && o.run.State != Abandoned {
		e.Report, _ = o.run.awaitRecord(ctx)
	}
	// A controller that finishes takes its standby with it.
	controllerFinished := e.Report != nil && (e.Report.Cleanup == nil || !e.Report.Cleanup.ControllerLost)
	if o.controllerCgroup == nil && !controllerFinished {
		e.OwnProcesses = append(e.OwnProcesses, o.run.suspendedStandbys()...)
	}
}

func (o *ownProcesses) awaitDetached(ctx context.Context, e *Evidence) {
	waiting, cancel := context.WithTimeout(ctx, detachedWait+o.snapshotWait())
	defer cancel()
	for pid, handle := range o.members {
		if handle.Wait(waiting) != nil {
			role := "controller"
			if o.run.isStandby(proc.Commands([]int{pid}, commandWait)[0]) {
				role = "standby"
			}
			e.OwnProcesses = append(e.OwnProcesses, OwnProcess{Role: role, PID: pid, Suspended: isSuspended(pid)})
		}
	}
	slices.SortFunc(e.OwnProcesses, func(a, b OwnProcess) int { return strings.Compare(a.Role, b.Role) })
	// A controller that was lost has not removed its scope.
	if len(e.OwnProcesses) == 0 && o.controllerCgroup.WaitEmpty(waiting) == nil {
		e.warn(o.controllerScope.removeEmpty(ctx, o.controllerCgroup, o.run.removalWait()))
	}
}

// awaitController waits for a controller that has no scope of its own. One that
// is suspended will not finish, so the wait ends there.
func (o *ownProcesses) awaitController(ctx context.Context, e *Evidence) {
	ctx, cancel := context.WithTimeout(ctx, recordWait+o.snapshotWait())
	defer cancel()
	poll(ctx, func() bool { return !o.controllerBusy() || isSuspended(o.controllerPID) })
	if o.controllerBusy() {
		e.OwnProcesses = append(e.OwnProcesses, OwnProcess{Role: "controller", PID: o.controllerPID, Suspended: isSuspended(o.controllerPID)})
	}
}

// snapshotWait is the time that a controller may spend on the run's second snapshot.
func (o *ownProcesses) snapshotWait() time.Duration {
	if o.run.note.Snapshot {
		return snapshot.AfterTime
	}
	return 0
}

func (o *ownProcesses) controllerBusy() bool {
	return o.lock != nil && o.lock.Held() || o.run.unfinished()
}

func isSuspended(pid int) bool {
	stat, err := proc.ReadStat(pid)
	return err == nil && stat.State == 'T'
}

// suspendedStandbys finds the run's standby by its command line, which is enough
// to mention it. One that is not suspended is about to exit.
func (r Run) suspendedStandbys() (found []OwnProcess) {
	pids, _ := proc.PIDs()
	pids = slices.DeleteFunc(pids, func(pid int) bool {
		if !isSuspended(pid) {
			return true
		}
		uid, err := proc.UID(pid)
		return err != nil || uid != r.UID
	})
	for i, line := range proc.Commands(pids, commandWait) {
		if r.isStandby(line) {
			found = append(found, OwnProcess{Role: "standby", PID: pids[i], Suspended: true})
		}
	}
	return found
}

func (r Run) isStandby(commandLine string) bool {
	return strings.HasPrefix(commandLine+" ", standby.Role+" "+r.ID+" ")
}

func (o *ownProcesses) close() {
	if o.lock != nil {
		o.lock.Close()
	}
	for _, handle := range o.members {
		_ = handle.Close()
	}
	_ = o.controllerCgroup.Close()
}
