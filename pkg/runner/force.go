package runner

import (
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner/internal/teardown"
	"github.com/cgrun/cgrun/pkg/scope"
)

// force ends a run whose supervisor is lost or overdue. Its children go to
// another reaper, so that layer can no longer be read.
func (p *Process) force(cause error) {
	r := &p.result.Report
	var roster teardown.Roster
	if p.scope != nil {
		// systemd removes the counters as soon as the scope is empty.
		r.Usage = p.scope.Payload.Usage()
		members, _ := p.scope.Payload.PIDs()
		roster.Add(slices.DeleteFunc(members, func(pid int) bool {
			return slices.ContainsFunc(p.groups, func(group pidfdgroup.Group) bool { return group.PID == pid })
		}), unix.SIGKILL)
	}
	how := p.sweep()
	r.Usage.WallSeconds = new(time.Since(r.StartedAt).Seconds())
	r.Outcome, r.Error = report.SupervisorLost, &report.Error{Cause: "the supervisor was lost: " + how}
	if errors.Is(cause, os.ErrDeadlineExceeded) {
		r.Outcome, r.Error.Cause = report.SupervisorTimeout, "the supervisor did not finish by the outer deadline"
	}

	r.Cleanup = &report.Cleanup{
		Groups: teardown.ProbeGroups(&p.owner, p.groups),
		Reaper: report.Layer{State: report.Unknown, Error: "only the supervisor can read it"},
		Cgroup: report.Cgroup{Layer: teardown.ProbeCgroup(p.root())},
	}
	var survivors []int
	if !teardown.Vacant(r.Cleanup.Cgroup.Layer) {
		survivors, _ = p.scope.Root.PIDs()
	}
	roster.Into(r.Cleanup, survivors)
}

// sweep kills the groups, the scope and the supervisor until they are empty or
// time is up, and says how the supervisor ended.
func (p *Process) sweep() string {
	ctx, cancel := p.within(max(p.spec.KillWait, forceTime))
	defer cancel()
	p.killAll()
	how := p.link.obituary(ctx)
	// The dead are another process's to reap now, and no event tells of that.
	for pause := time.Millisecond; !p.swept() && ctx.Err() == nil; pause = min(2*pause, 50*time.Millisecond) {
		select {
		case <-ctx.Done():
		case <-time.After(pause):
			p.killAll()
		}
	}
	return how
}

// killAll leaves its failures to show in the evidence.
func (p *Process) killAll() {
	for _, group := range p.groups {
		if err := p.owner.Signal(group, unix.SIGKILL); err != nil {
			_ = p.owner.SignalLeader(group, unix.SIGKILL)
		}
	}
	if p.scope != nil {
		_ = p.scope.Root.Kill()
	}
}

func (p *Process) swept() bool {
	return teardown.Vacant(teardown.ProbeCgroup(p.root())) && teardown.GroupsVacant(teardown.ProbeGroups(&p.owner, p.groups))
}

// root is the whole scope, or nil if the cgroup layer is waived.
func (p *Process) root() *scope.Cgroup {
	if p.scope == nil {
		return nil
	}
	return p.scope.Root
}
