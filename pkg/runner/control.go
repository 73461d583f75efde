package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/run/record"
	"github.com/cgrun/cgrun/internal/run/standby"
	"github.com/cgrun/cgrun/internal/run/teardown"
	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// control is the life of a run in the controller.
func (p *Process) control(ctx context.Context, started chan<- struct{}) {
	defer p.store()
	if ctx.Err() != nil {
		p.Stop()
	}
	defer context.AfterFunc(ctx, p.Stop)()

	if err := p.launch(); err != nil {
		select {
		case <-p.stopAsked:
			err = fmt.Errorf("%w, during a launch that failed: %w", cmp.Or(context.Cause(ctx), ErrStopped), err)
		default:
		}
		p.refuse(err)
		return
	}
	p.publish()
	p.release()
	if p.sandbox != nil {
		p.sandbox.start()
	}
	p.streams.start()
	if p.spec.Sampler != nil {
		p.sampling = p.spec.Sampler.start(p.payload())
	}

	final, err := p.follow(started)
	if refusal, ok := errors.AsType[*report.Error](err); ok {
		p.refuse(refusal)
		return
	}
	if err != nil {
		p.force(err)
	} else {
		p.confirm(final)
	}
	p.conclude(err == nil)
	if p.result.Outcome == report.Stopped {
		p.result.stopCause = context.Cause(ctx)
	}
}

// follow listens to the supervisor until its account is final, it is lost, or
// the outer deadline is near.
func (p *Process) follow(started chan<- struct{}) (*protocol.Final, error) {
	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if !p.spec.WaitAll {
		// The supervisor may be stopped, and never say that the leader is gone.
		watcher.Go(func() {
			if p.owner.Wait(ctx, p.groups[0]) == nil {
				p.clock.shorten(p.spec.teardownTime())
			}
		})
	}
	if p.spec.CPUTime > 0 && p.spec.User != nil {
		// The command can stop a supervisor of its own user.
		watcher.Go(func() { teardown.WatchCPU(ctx, p.payload(), p.spec.CPUTime, func() { p.end(report.CPULimit) }) })
	}
	for {
		event, files, err := p.link.conn.Receive()
		// By now the supervisor may be another user's, and is given no say in
		// what gets signalled or removed.
		fdpass.CloseAll(files)
		switch {
		case err != nil:
			return nil, err
		case event.Final != nil:
			return event.Final, nil
		case event.Refused != nil && started != nil:
			return nil, event.Refused
		case event.Started && started != nil:
			close(started)
			started = nil
		case event.Paused:
			select {
			case p.paused <- struct{}{}:
			default:
			}
		case event.Ending != nil:
			p.result.Status = *event.Ending
			p.streams.clock.Stop()
			p.clock.shorten(p.spec.teardownTime())
			if p.scope != nil && p.spec.User != nil {
				_ = p.scope.Root.SetNote(live.StoppingKey, []byte("1"))
			}
		}
	}
}

// confirm lets the supervisor go, and adds the controller's own readings to its
// evidence: the groups again, and the whole scope.
func (p *Process) confirm(final *protocol.Final) {
	final.Into(&p.result.Report)
	p.leaveAccount()
	_ = p.link.conn.SendBy(time.Now(), protocol.Request{Ack: true})
	p.removePayload()
	patience, cancel := p.within(forceTime / 2)
	defer cancel()
	_, exited := p.link.await(patience)
	if words := p.link.lastWords(); words != "" {
		p.warn(errors.New("the supervisor printed: " + words))
	}
	if !exited || p.scope != nil && p.scope.Root.WaitEmpty(patience) != nil {
		p.sweep()
	}

	cleanup := p.result.Cleanup
	for i, group := range teardown.ProbeGroups(&p.owner, p.groups) {
		if i < len(cleanup.Groups) && teardown.Vacant(cleanup.Groups[i].Layer) {
			cleanup.Groups[i] = group
		}
	}
	if teardown.Vacant(cleanup.Cgroup.Layer) {
		cleanup.Cgroup.Layer = teardown.ProbeCgroup(p.root())
	}
}

// conclude removes the scope, ends the streams and gives the verdict.
func (p *Process) conclude(supervised bool) {
	cleanup := p.result.Cleanup
	teardown.Place(&cleanup.Cgroup, p.scope)
	p.stopSampler()
	if teardown.Vacant(teardown.ProbeCgroup(p.root())) {
		p.removeScope()
	}
	if p.sandbox != nil {
		p.sandbox.finish(&p.result.Report)
	}
	cancelDraft := p.draftSoon(supervised)
	cleanup.CaptureAbandoned = p.streams.finish(p.result.Outcome, time.Now().Add(p.clock.allow(forceTime)))
	cancelDraft()
	cleanup.Verdict = record.Verdict(cleanup, supervised)
	p.streams.fill(p.result)
}

// refuse clears away a launch in which nothing has run.
func (p *Process) refuse(cause error) {
	p.result.Outcome, p.result.Error, p.result.cause = report.Refused, fault.Explain(cause), cause
	p.stopSampler()
	if p.link != nil {
		p.sweep()
	}
	p.removeScope()
	if p.link != nil && p.scope == nil && p.placement != nil {
		ctx, cancel := p.within(forceTime)
		defer cancel()
		// The cause may well be a manager that does not answer.
		_ = p.placement.Settle(ctx)
	}
}

func (p *Process) stopSampler() {
	if p.sampling == nil {
		return
	}
	stopped, err := p.sampling.stop(p.clock.allow(samplerStop))
	p.warn(err)
	if !stopped {
		p.destination.Scratch = ""
	}
}

// removePayload uses the time that the supervisor takes to exit. The kernel keeps
// a cgroup that has a process, and the whole scope is still to be read.
func (p *Process) removePayload() {
	if p.scope != nil && p.placement.Backend == scope.Direct && p.sampling == nil && teardown.Vacant(p.result.Cleanup.Cgroup.Layer) {
		_ = p.scope.Payload.Remove()
	}
}

// removeScope fails only with a warning: an empty cgroup is no process.
func (p *Process) removeScope() {
	if p.scope != nil {
		// The deadline's last second is for the streams, the report and scratch.
		ctx, cancel := p.within(max(p.clock.allow(p.spec.KillWait+forceTime)-forceTime, forceTime))
		defer cancel()
		p.warn(p.scope.Remove(ctx))
	}
}

// within bounds a wait by d and by the outer deadline.
func (p *Process) within(d time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), p.clock.allow(d))
}

func (p *Process) store() {
	names := fault.Names(p.spec.FieldNames)
	names.RenameReport(&p.result.Report)
	p.result.cause = names.RenameError(p.result.cause)
	if !p.owesReport() {
		p.standby.Kill()
	}
	p.leave(standby.Order{Report: &p.result.Report})
	p.destination.Store(&p.result.Report, p.clock.lastMoment(p.spec.teardownTime()))
	ctx, cancel := p.within(forceTime)
	defer cancel()
	p.standby.Dismiss(ctx)
	p.close()
}

func (p *Process) close() {
	p.orphanage.close()
	if p.streams != nil {
		p.streams.close()
	}
	if p.sandbox != nil {
		p.sandbox.close()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.over = true
	p.dropLink()
	if p.scope != nil {
		_ = p.scope.Close()
	}
	_ = p.owner.Close()
	_ = p.scratch.Close()
	p.destination.Close()
}
