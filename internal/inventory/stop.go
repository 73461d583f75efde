package inventory

import (
	"cmp"
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/run/teardown"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

const (
	defaultGrace = 5 * time.Second
	// killWait bounds the wait for a kill or a freeze to take effect.
	killWait = 10 * time.Second
	// verdictWait bounds the wait for the last word of a controller that has finished.
	verdictWait = time.Second
)

// Grace is the time that the run asked for between its stop signal and SIGKILL.
func (r Run) Grace() time.Duration {
	if r.step != nil {
		return units.Forever // The run's controller knows the step's own.
	}
	if r.note.GraceSeconds == nil {
		return defaultGrace
	}
	return max(0, units.Seconds(*r.note.GraceSeconds))
}

// Stop ends the run gracefully, removes its scope, and waits for cgrun's own
// processes to finish. A live run's supervisor does the work. Any other scope is
// thawed and sent its stop signal, and a failed unit is forgotten. Whatever is
// left after grace is killed.
func (r Run) Stop(ctx context.Context, grace time.Duration) (*Evidence, error) {
	switch {
	case r.step != nil:
		return r.step.stop(ctx, r.ID, grace)
	case r.State == Failed:
		return r.evidenceOfNoCgroup(), resetFailed(r)
	case r.dir == "" && r.State == Running:
		return r.stopThroughSocket(ctx)
	}
	c, err := r.open()
	if errors.Is(err, ErrEnded) && !r.Foreign && r.State != Finished {
		return r.finishEnded(ctx)
	}
	if err != nil {
		return nil, err
	}
	defer c.Close()
	if r.supervised() {
		return r.stopSupervised(ctx, c, grace), nil
	}
	release, first, err := r.claim(c)
	if err != nil {
		return nil, err
	}
	defer release()
	e := r.stopUnsupervised(ctx, c, grace, first)
	if !r.Foreign {
		own := r.findOwnProcesses(nil)
		defer own.close()
		own.resume(e)
		own.await(ctx, e)
	}
	return e, nil
}

// stopSupervised asks the supervisor to end the run, and takes over if it does not.
func (r Run) stopSupervised(ctx context.Context, c *scope.Cgroup, grace time.Duration) *Evidence {
	e := r.newEvidence()
	own := r.findOwnProcesses(c)
	defer own.close()
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	verdict := r.watchVerdict(watching)
	// The controller goes first, because a command may write output as it stops.
	own.resume(e)
	e.warn(askSupervisor(c))

	// The supervisor sends its own SIGKILL when the run's own grace is over.
	if grace >= r.Grace() {
		grace += killWait
	}
	waiting, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	if c.WaitEmpty(waiting) != nil {
		// Killing only the payload leaves the supervisor to gather the evidence.
		if payload, err := c.Child(payloadName); err == nil {
			e.addKilled(tearDown(ctx, payload, teardown.Policy{}))
			_ = payload.Close()
		}
	}
	seen := tearDown(ctx, c, teardown.Policy{Grace: killWait})
	if seen.KilledTotal > 0 {
		e.warn(errors.New("the supervisor did not end the run, so the whole scope was killed"))
		e.Verdict = report.Forced
	}
	e.addKilled(seen)
	e.setCgroup(seen)
	own.await(ctx, e)
	if e.Report == nil && len(e.OwnProcesses) == 0 {
		defer time.AfterFunc(verdictWait, stopWatching).Stop()
		e.Verdict = cmp.Or(<-verdict, e.Verdict)
	}
	if e.Cgroup.State == report.Empty {
		e.warn(r.removeEmpty(ctx, c, r.removalWait()))
	}
	return e
}

// watchVerdict listens for the verdict of a run, in case that stores no record.
func (r Run) watchVerdict(ctx context.Context) <-chan report.Verdict {
	if client, err := r.client(); err == nil {
		return client.WatchVerdict(ctx)
	}
	unheard := make(chan report.Verdict)
	close(unheard)
	return unheard
}

// askSupervisor sends TERM, which a supervisor takes as a request to stop its run.
func askSupervisor(root *scope.Cgroup) error {
	supervisor, err := root.Child(supervisorName)
	if err != nil {
		return nil // The run is ending already.
	}
	defer supervisor.Close()
	var thawErr error
	if frozen, _ := supervisor.Frozen(); frozen {
		thawErr = root.Thaw()
	}
	pids, _ := supervisor.PIDs()
	_, err = supervisor.Signal(pids, syscall.SIGTERM, syscall.SIGCONT)
	return errors.Join(thawErr, err)
}

// finishEnded is Stop for a run whose scope has gone, but whose controller may
// not have finished.
func (r Run) finishEnded(ctx context.Context) (*Evidence, error) {
	e := r.evidenceOfNoCgroup()
	own := r.findOwnProcesses(nil)
	defer own.close()
	own.resume(e)
	own.await(ctx, e)
	if e.Report == nil && len(e.OwnProcesses) == 0 && len(e.Warnings) == 0 {
		return nil, r.ended()
	}
	return e, nil
}

// tearDown runs cgrun's teardown on a cgroup. From outside a run, that is the only
// layer within reach.
func tearDown(ctx context.Context, c *scope.Cgroup, policy teardown.Policy) report.Cleanup {
	policy.KillWait = killWait
	return (&teardown.Tree{Cgroup: c}).Stop(ctx, policy)
}
