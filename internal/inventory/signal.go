package inventory

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/cgrun/cgrun/internal/run/teardown"
	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// withPayload acts on the part of r's scope that holds none of cgrun's own processes.
func (r Run) withPayload(act func(*scope.Cgroup) error) error {
	c, err := r.open()
	if err != nil {
		return err
	}
	defer c.Close()
	if !r.supervised() {
		return act(c)
	}
	payload, err := c.Child(payloadName)
	if live.Vanished(err) {
		return r.ended()
	}
	if err != nil {
		return err
	}
	defer payload.Close()
	return act(payload)
}

// Freeze suspends every process of the run, and returns once all are. The
// supervisor stays awake, so deadlines keep running.
func (r Run) Freeze(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, killWait)
	defer cancel()
	if r.step != nil {
		return r.step.freeze(ctx, r.ID, true)
	}
	return r.withPayload(func(c *scope.Cgroup) error {
		if err := r.checkOutside(c); err != nil {
			return err
		}
		return c.Freeze(ctx)
	})
}

// Thaw undoes every freeze in the run's scope, whoever made it.
func (r Run) Thaw() error {
	if r.step != nil {
		return r.step.freeze(context.Background(), r.ID, false)
	}
	c, err := r.open()
	if err != nil {
		return err
	}
	defer c.Close()
	if err := c.Thaw(); err != nil {
		return err
	}
	if frozen, _ := c.Frozen(); frozen {
		return fmt.Errorf("%s stays frozen, because a cgroup above it is", r.Unit)
	}
	return nil
}

// Send sends sig to every process of the run but cgrun's own. For SIGKILL it
// returns once they are gone, and the supervisor then ends the run as it always
// does. An abandoned run has no supervisor, so Send records and removes it too.
func (r Run) Send(ctx context.Context, sig syscall.Signal) error {
	if r.step != nil {
		return r.step.send(ctx, r.ID, sig)
	}
	// A run without a command would outlive its processes.
	if sig == syscall.SIGKILL && (r.State == Abandoned || r.supervised() && len(r.Command) == 0) {
		e, err := r.Stop(ctx, 0)
		if err != nil {
			return err
		}
		return r.checkEmpty(e.Cgroup.Layer, e.Warnings)
	}
	return r.withPayload(func(c *scope.Cgroup) error {
		if sig == syscall.SIGKILL {
			seen := tearDown(ctx, c, teardown.Policy{})
			return r.checkEmpty(seen.Cgroup.Layer, seen.Errors)
		}
		pids, err := c.PIDs()
		_, failure := c.Signal(pids, sig)
		return errors.Join(err, failure)
	})
}

// checkEmpty turns a teardown that did not empty the cgroup into an error.
func (r Run) checkEmpty(cgroup report.Layer, failures []string) error {
	if cgroup.State == report.Empty {
		return nil
	}
	err := fmt.Errorf("%s: its cgroup is %s", r.ID, cgroup.State)
	if len(failures) > 0 {
		err = fmt.Errorf("%w: %s", err, failures[0])
	}
	return err
}
