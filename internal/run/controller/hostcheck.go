package controller

import (
	"context"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/run/hostcheck"
	"github.com/cgrun/cgrun/internal/sandbox/launch"
)

// probeTime bounds the search for what else the host lacks.
const probeTime = 5 * time.Second

// withOtherLacks adds, to a failure for want of one feature of the host, whatever
// else this run would be refused for.
func (c *controller) withOtherLacks(cause error) error {
	spec := c.spec
	needs := hostcheck.Needs{
		Scope: spec.Scope, AllowNoGroups: spec.AllowNoGroups, AllowNoCgroup: spec.AllowNoCgroup,
		ReadsCgroup: spec.Time.CPUTime > 0,
	}
	if spec.Sandbox != nil {
		var user *syscall.Credential
		if other := spec.credential(); other != nil {
			user = &syscall.Credential{Uid: uint32(other.UID), Gid: uint32(other.GID)}
		}
		needs.ProbeSandbox = func(ctx context.Context) error { return launch.Probe(ctx, user) }
	}
	ctx, cancel := c.deadline.Within(probeTime)
	defer cancel()
	return hostcheck.Complete(ctx, cause, needs)
}
