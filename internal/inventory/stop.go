package inventory

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/manager"
	"github.com/cgrun/cgrun/internal/state/history"
	"github.com/cgrun/cgrun/internal/state/journal"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

const (
	defaultGrace = 5 * time.Second
	// settleWait is how long a controller or systemd is given to remove a scope
	// that has emptied.
	settleWait = 2 * time.Second
)

// Grace is the time that the run asked for between its stop signal and SIGKILL.
func (r Run) Grace() time.Duration {
	if r.note.GraceSeconds == nil {
		return defaultGrace
	}
	return max(0, units.Seconds(*r.note.GraceSeconds))
}

// Stop ends the run gracefully and removes its scope. A live run's supervisor
// does the work. Any other scope is thawed and sent its stop signal, and a
// failed unit is forgotten. Whatever is left after grace is killed.
func (r Run) Stop(ctx context.Context, grace time.Duration) (*Evidence, error) {
	e := r.newEvidence()
	if r.State == Failed {
		e.Cgroup.State = report.Empty
		return e, resetFailed(r)
	}
	c, err := r.open()
	if err != nil {
		return nil, err
	}
	defer c.Close()
	if r.supervised() {
		r.askSupervisor(ctx, c, grace, e)
		return e, nil
	}
	release, first, err := r.claim(c)
	if err != nil {
		return nil, err
	}
	defer release()
	r.tearDown(ctx, c, grace, first, e)
	return e, nil
}

// askSupervisor makes the stop request, and takes over if that goes unheard.
func (r Run) askSupervisor(ctx context.Context, c *scope.Cgroup, grace time.Duration, e *Evidence) {
	if supervisor, err := c.Child(supervisorName); err == nil {
		if frozen, _ := supervisor.Frozen(); frozen {
			e.warn(c.Thaw())
		}
		pids, _ := supervisor.PIDs()
		_, err := supervisor.Signal(pids, syscall.SIGTERM, syscall.SIGCONT)
		e.warn(errors.Join(err, supervisor.Close()))
	}
	// The supervisor sends its own SIGKILL when its own grace is over.
	if grace >= r.Grace() {
		grace += killWait
	}
	if waitEmpty(ctx, c, grace) != nil {
		if err := r.Send(ctx, syscall.SIGKILL); !errors.Is(err, ErrEnded) {
			e.warn(err)
		}
		if waitEmpty(ctx, c, killWait) != nil {
			e.warn(errors.New("the supervisor did not end the run, so the whole scope was killed"))
			e.warn(kill(ctx, c))
		}
	}
	e.observe(c)
	e.Report, _ = r.awaitRecord(ctx)
	r.remove(ctx, c, settleWait, e)
}

// tearDown does the supervisor's work for a scope that has none.
func (r Run) tearDown(ctx context.Context, c *scope.Cgroup, grace time.Duration, first bool, e *Evidence) {
	usage := payloadUsage(c)
	stopSignal, err := units.ParseSignal(r.note.StopSignal)
	if err != nil {
		stopSignal = syscall.SIGTERM
	}
	if grace <= 0 {
		stopSignal = syscall.SIGKILL
	}
	if first {
		// While it is frozen nothing forks, so each process is signalled once.
		// A process that will not freeze is signalled all the same.
		freezing, cancel := context.WithTimeout(ctx, time.Second)
		_ = c.Freeze(freezing)
		cancel()
		pids, err := c.PIDs()
		e.warn(err)
		e.Killed, e.KilledTotal = nameProcesses(pids, stopSignal), len(pids)
		_, err = c.Signal(pids, stopSignal, syscall.SIGCONT)
		e.warn(errors.Join(err, c.Thaw()))
	}
	if waitEmpty(ctx, c, grace) != nil {
		deaf, _ := c.PIDs()
		for i, p := range e.Killed {
			if _, found := slices.BinarySearch(deaf, p.PID); found {
				e.Killed[i].Signal = units.SignalName(syscall.SIGKILL)
			}
		}
		e.warn(kill(ctx, c))
	}
	e.observe(c)
	if first && !r.Foreign {
		e.warn(r.recordAbandoned(e, usage))
	}
	patience := time.Duration(0)
	if r.Backend != string(scope.Direct) {
		patience = systemdWait()
	}
	r.remove(ctx, c, patience, e)
}

// systemdWait is how long to leave an empty scope to systemd, if that is the
// init. To remove it first would cancel the kernel's notice that it is empty,
// and leave the unit active for ever.
func systemdWait() time.Duration {
	if !manager.IsInit() {
		return 0
	}
	return settleWait
}

func payloadUsage(c *scope.Cgroup) report.Usage {
	payload, err := c.Child(payloadName)
	if err != nil {
		return report.Usage{}
	}
	defer payload.Close()
	return payload.Usage()
}

// remove clears an empty scope away, once its controller or systemd has had
// time to.
func (r Run) remove(ctx context.Context, c *scope.Cgroup, patience time.Duration, e *Evidence) {
	if e.Cgroup.State == report.Empty && !r.awaitRemoval(ctx, patience) {
		e.warn(c.Remove())
	}
}

// recordAbandoned gives a run that lost both its parties the record and the
// journal entry that they could not. Two layers are unknown, so it is unclean.
func (r Run) recordAbandoned(e *Evidence, usage report.Usage) error {
	if _, err := r.record(); !errors.Is(err, fs.ErrNotExist) {
		return nil // It did end, and could not empty or remove its scope.
	}
	lost := report.Layer{State: report.Unknown, Error: "the supervisor was lost"}
	usage.WallSeconds = new(r.Age().Seconds())
	record := &report.Report{
		Schema: report.Schema, ID: r.ID, Command: r.Command, Origin: r.Origin,
		Outcome: report.SupervisorLost, EndedAt: time.Now(), Limits: r.note.Limits, Usage: usage, Sandbox: r.note.Sandbox,
		Cleanup: &report.Cleanup{
			Verdict: report.Unclean, Groups: []report.Group{}, Reaper: lost, Cgroup: e.Cgroup,
			Killed: append([]report.Process{}, e.Killed...), KilledTotal: e.KilledTotal,
			Survivors: append([]report.Process{}, e.Survivors...), SurvivorsTotal: e.SurvivorsTotal,
			Errors: []string{"the run was abandoned, and later stopped from outside"},
		},
	}
	for _, leader := range r.leaders() {
		record.Cleanup.Groups = append(record.Cleanup.Groups, report.Group{PID: leader, Layer: lost})
	}
	if r.note.Scratch != "" {
		record.Scratch = &report.Scratch{Path: r.note.Scratch, Kept: true}
	}
	journal.Send(record)
	if r.history.Dir == "" {
		return nil
	}
	return asUser(r.UID, func() error { return history.Save(r.history, record) })
}
