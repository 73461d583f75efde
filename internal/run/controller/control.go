package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/cgrun/cgrun/internal/channel"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/run/stdio"
	"github.com/cgrun/cgrun/internal/run/teardown"
	"github.com/cgrun/cgrun/pkg/report"
)

// ErrStopped is wrapped by the refusal of a launch that failed after a request to stop.
var ErrStopped = errors.New("the run was stopped")

// controller takes one run through its life. Only that one goroutine uses it.
type controller struct {
	spec     *Spec
	deadline *budget.Deadline
	stop     *budget.Stop
	recorder *recorder
	tree     *ownedTree
	job      *job
	service  *serviceSide
	steps    *stepSide

	// These are nil until the launch makes them, and stay so if the run needs none.
	supervisor *supervisorConn
	streams    *stdio.Set
	sandbox    *sandboxSide
	snapshots  *snapshotSide
	orphans    *orphanReaper
	sampling   *sampling
}

func newController(spec *Spec) *controller {
	deadline := budget.NewDeadline(spec.Time)
	tree := newOwnedTree(spec.AllowNoGroups)
	return &controller{
		spec: spec, deadline: deadline, stop: budget.NewStop(deadline),
		recorder: newRecorder(spec), tree: tree, job: newJob(tree), service: newServiceSide(spec), steps: new(stepSide),
	}
}

// control is the life of a run. It closes running once the command runs.
func (c *controller) control(ctx context.Context, running chan<- struct{}) {
	defer c.finish()
	stop := func() { c.stop.Request(report.Stopped) }
	if ctx.Err() != nil {
		stop()
	}
	defer context.AfterFunc(ctx, stop)()

	if err := c.launch(ctx); err != nil {
		if channel.IsClosed(c.stop.Requested()) {
			err = fmt.Errorf("%w, during a launch that failed: %w", cmp.Or(context.Cause(ctx), ErrStopped), err)
		}
		c.refuse(err)
		return
	}
	c.begin()
	c.startSidecars()
	c.release()

	final, err := c.follow(running)
	if refusal, ok := errors.AsType[*report.Error](err); ok {
		c.refuse(refusal)
		return
	}
	if err != nil {
		c.takeOver(err)
	} else {
		c.confirm(final)
	}
	c.conclude()
	if result := c.recorder.result; result.Outcome == report.Stopped {
		result.StopCause = context.Cause(ctx)
	}
}

// begin ends the launch. From here on something may run.
func (c *controller) begin() {
	note := c.tree.publish(newNote(c.spec, c.recorder))
	c.deadline.Released()
	c.steps.updater.note = note
	c.recorder.commandMayRun(note)
}

// release lets the commands run, and starts everything that goes with them.
func (c *controller) release() {
	// If the supervisor does not get this, follow finds out by its silence.
	c.supervisor.sendNow(protocol.Request{Release: true})
	c.sandbox.handedOver()
	c.streams.Start(c.tree.payload())
	if c.spec.Open {
		// Its idle timeout counts the time without a step, and not without output.
		c.streams.IdleClock().Stop()
	}
	c.job.start(c.streams)
	c.service.start(c.spec, c.tree, c.supervisor)
	c.sampling = c.spec.Sampler.start(c.tree.payload())
}

// follow listens to the supervisor until it sends its final account, is lost, or
// runs into the outer deadline.
func (c *controller) follow(running chan<- struct{}) (*protocol.Final, error) {
	var watchers sync.WaitGroup
	defer watchers.Wait()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if !c.spec.WaitAll && !c.spec.Open {
		// A supervisor that has been stopped would never say that the leader is gone.
		watchers.Go(func() {
			if c.tree.waitForLeader(ctx) == nil {
				c.deadline.TeardownBegan()
			}
		})
	}
	if c.spec.Time.CPUTime > 0 && c.spec.User != nil {
		// The supervisor watches this too, but it now runs as the command's user, so
		// the command can stop it.
		watchers.Go(func() {
			budget.WatchCPU(ctx, c.tree.payload(), c.spec.Time.CPUTime, func() { c.stop.Request(report.CPULimit) })
		})
	}
	for {
		event, err := c.supervisor.receive()
		switch {
		case err != nil:
			return nil, err
		case event.Final != nil:
			return event.Final, nil
		case event.Refused != nil && running != nil:
			return nil, event.Refused
		case event.Started && running != nil:
			c.steps.start(c)
			close(running)
			running = nil
		case event.Updated != nil:
			c.steps.updater.answered(*event.Updated)
		case event.StopSidecars != nil:
			c.steps.stopSidecars(min(*event.StopSidecars, c.spec.Time.Grace), c.supervisor)
		case event.Paused:
			c.job.leaderStopped()
		case event.Ending != nil:
			c.recorder.result.Status = *event.Ending
			if event.Ending.ExitCode != nil {
				c.steps.sidecars.CommandEnded()
			}
			c.streams.IdleClock().Stop()
			c.service.teardownBegan()
			c.steps.stop(c.spec.Time.Grace, c.supervisor)
			c.deadline.TeardownBegan()
			// A supervisor that runs as another user cannot write the mark itself.
			if c.spec.User != nil {
				c.tree.markStopping()
			}
		}
	}
}

// confirm lets the supervisor go, and adds the controller's own readings to its
// evidence: the groups again, and the whole scope.
func (c *controller) confirm(final *protocol.Final) {
	c.recorder.takeAccount(final, c.sandbox)
	c.supervisor.sendNow(protocol.Request{Ack: true})
	c.steps.report(&c.recorder.result.Report, c.deadline)
	cleanup := c.recorder.result.Cleanup
	// The payload can go while the supervisor exits, unless a sampler still reads it.
	if c.sampling == nil && teardown.Vacant(cleanup.Cgroup.Layer) {
		c.tree.removePayload()
	}
	patience, cancel := c.deadline.Within(budget.ForceTime / 2)
	defer cancel()
	exited := c.supervisor.waitForExit(patience)
	if printed := c.supervisor.printed(); printed != "" {
		c.recorder.warn(errors.New("the supervisor printed: " + printed))
	}
	if !exited || !c.tree.waitForEmptyScope(patience) {
		c.killEverything()
	}
	c.tree.readAgain(cleanup)
	// To look behind the supervisor's zombie, the orphan reaper would read all of /proc.
	_, _, _ = c.supervisor.process.Reap()
}

// takeOver ends a run whose supervisor is lost or overdue. The supervisor's children
// go to another reaper, so that layer of evidence can no longer be read.
func (c *controller) takeOver(cause error) {
	r := &c.recorder.result.Report
	// systemd removes the counters as soon as the scope is empty.
	if payload := c.tree.payload(); payload != nil {
		r.Usage = payload.Usage()
	}
	c.steps.kill(c.deadline)
	r.Cleanup = new(c.killEverything())
	c.steps.report(r, c.deadline)
	r.Usage.WallSeconds = new(time.Since(r.StartedAt).Seconds())
	if errors.Is(cause, os.ErrDeadlineExceeded) {
		r.Outcome = report.SupervisorTimeout
		r.Error = fault.New(report.CodeTimedOut, fault.None, "the supervisor did not finish by the outer deadline", "")
	} else {
		r.Outcome = report.SupervisorLost
		r.Error = fault.New(report.CodeLost, fault.None, "the supervisor was lost: "+c.supervisor.describeEnd(), "")
	}
}

// killEverything tears down the whole scope, the supervisor included, with no grace.
func (c *controller) killEverything() report.Cleanup {
	wait := max(c.spec.Time.KillWait, budget.ForceTime)
	ctx, cancel := c.deadline.Within(wait)
	defer cancel()
	tree := c.tree.forTeardown()
	tree.OwnPIDs, tree.Helpers = append(tree.OwnPIDs, c.supervisor.pid), []*pidfd.Handle{c.supervisor.process}
	tree.Reaper, tree.ReaperTookOver = c.orphans.forTeardown(), true
	return tree.Stop(ctx, teardown.Policy{KillWait: wait})
}

// conclude removes the scope, ends the streams and gives the verdict.
func (c *controller) conclude() {
	result := c.recorder.result
	teardown.NameScope(&result.Cleanup.Cgroup, c.tree.scope)
	c.stopSampler()
	result.Cleanup.Gateway = c.sandbox.stopGateway(c.deadline)
	if c.tree.scopeVacant() {
		c.recorder.warn(c.tree.removeScope(c.deadline))
	}
	c.orphans.pauseFor(func() { c.sandbox.finish(&result.Report) })
	c.recorder.judge(func(nothingLeft bool) bool { return c.streams.Finish(&result.Report, nothingLeft) })
	losses := c.streams.Report(&result.Report)
	result.Truncated, result.Cause = losses.Truncated, losses.Err
}

// refuse clears away a launch in which nothing has run.
func (c *controller) refuse(cause error) {
	c.stopSampler()
	if c.supervisor != nil {
		c.killEverything()
	}
	c.sandbox.stopGateway(c.deadline)
	c.recorder.warn(c.tree.removeScope(c.deadline))
	if c.supervisor != nil {
		c.tree.removeUnreportedUnit(c.deadline)
	}
	// This comes last, so that its probes do not meet the run's own scope.
	c.orphans.pauseFor(func() { c.recorder.refuse(c.withOtherLacks(cause)) })
}

func (c *controller) stopSampler() {
	stopped, err := c.sampling.stop(c.deadline.Allow(samplerStopTime))
	c.recorder.warn(err)
	if !stopped {
		c.recorder.keepScratch()
	}
}

// finish stores the report, and releases all that the run holds.
func (c *controller) finish() {
	c.snapshots.takeSecond(&c.recorder.result.Report, c.deadline, c.stop)
	c.recorder.warn(c.service.finish(c.deadline))
	c.recorder.store(c.deadline)
	c.close()
}

func (c *controller) close() {
	c.steps.close(&c.recorder.result.Report)
	c.orphans.close()
	c.job.close()
	c.streams.Close()
	c.sandbox.close()
	c.supervisor.close()
	c.tree.close()
	c.snapshots.close()
	c.recorder.close()
}
