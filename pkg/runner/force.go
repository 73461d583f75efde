package runner

import (
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/run/teardown"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// force ends a run whose supervisor is lost or overdue. Its children go to
// another reaper, so that layer can no longer be read.
func (p *Process) force(cause error) {
	r := &p.result.Report
	if p.scope != nil {
		// systemd removes the counters as soon as the scope is empty.
		r.Usage = p.scope.Payload.Usage()
		members, _ := p.scope.Payload.PIDs()
		p.doom(members)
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
	survivors := p.orphanage.living()
	if !teardown.Vacant(r.Cleanup.Cgroup.Layer) {
		members, _ := p.scope.Root.PIDs()
		survivors = append(survivors, members...)
	}
	p.roster.Into(r.Cleanup, survivors)
}

// doom names what is about to be killed, but for the leaders and their parent,
// which may be a sandbox's init.
func (p *Process) doom(pids []int) {
	p.roster.Add(slices.DeleteFunc(slices.Clone(pids), func(pid int) bool {
		return slices.ContainsFunc(p.groups, func(group pidfdgroup.Group) bool { return pid == group.PID || pid == group.Parent })
	}), unix.SIGKILL)
}

// sweep kills the groups, the scope and the supervisor until they are empty or
// time is up, and says how the supervisor ended.
func (p *Process) sweep() string {
	ctx, cancel := p.within(max(p.spec.KillWait, forceTime))
	defer cancel()
	p.killAll()
	how := p.link.obituary(ctx)
	// The dead may be another process's to reap now, and no event tells of that.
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
	// These left the scope. Any others are dying already, and have their names.
	if teardown.Vacant(teardown.ProbeCgroup(p.root())) {
		orphans := p.orphanage.living()
		p.doom(orphans)
		for _, pid := range orphans {
			_ = p.orphanage.reaper.Signal(pid, unix.SIGKILL)
		}
	}
}

func (p *Process) swept() bool {
	return len(p.orphanage.living()) == 0 && teardown.Vacant(teardown.ProbeCgroup(p.root())) &&
		teardown.GroupsVacant(teardown.ProbeGroups(&p.owner, p.groups))
}

// root is the whole scope, or nil if the cgroup layer is waived.
func (p *Process) root() *scope.Cgroup {
	if p.scope == nil {
		return nil
	}
	return p.scope.Root
}
