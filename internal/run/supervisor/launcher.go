package supervisor

import (
	"context"
	"os"
	"syscall"

	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

// A launcher is the parent of a run's commands: the supervisor itself, or the
// init of a sandbox. Commands are numbered as in the plan.
type launcher interface {
	// start leaves every command waiting at its gate, and adds each group that
	// it owns to the supervisor's tree, even if it then fails.
	start(commands []pidfdgroup.Command) error
	// holdGates lets steps be forked while the commands are still at their gates.
	holdGates()
	// release opens a command's gate, and returns once the command runs or cannot.
	release(ctx context.Context, i int) error
	// collect notes which leaders have ended or stopped, without blocking.
	collect()
	// status says how a leader ended, if collect has seen it end.
	status(i int) (syscall.WaitStatus, bool)
	// serveSteps has the steps forked that the controller orders on socket. It may block.
	serveSteps(socket *os.File)
}

// direct starts the commands as children of the supervisor.
type direct struct {
	*supervisor
	statuses     map[int]syscall.WaitStatus
	terminal     bool
	stepTemplate pidfdgroup.Command
}

func (d *direct) start(commands []pidfdgroup.Command) error {
	d.statuses, d.terminal = map[int]syscall.WaitStatus{}, commands[0].Terminal != nil
	for i, command := range commands {
		leaf, err := d.newLeaf(i)
		if err != nil {
			return err
		}
		command.Cgroup = directoryOf(leaf)
		group, err := d.owner.Start(command)
		if err != nil {
			return err
		}
		d.tree.Groups = append(d.tree.Groups, group)
		if err := d.reaper.Spare(group.PID); err != nil {
			return err
		}
	}
	d.stepTemplate = newStepTemplate(commands[0])
	return nil
}

func (d *direct) holdGates() {}

func (d *direct) release(ctx context.Context, i int) error {
	return d.owner.Release(ctx, d.tree.Groups[i])
}

func (d *direct) collect() {
	for i, group := range d.tree.Groups {
		if _, ended := d.statuses[i]; ended {
			continue
		}
		// A leader that cannot be reaped stays a child, and shows as one.
		if status, exited, _ := d.owner.Reap(group); exited {
			d.statuses[i] = status
		} else if i == 0 && d.terminal && d.owner.Stopped(group) {
			d.tellPaused()
		}
	}
}

func (d *direct) status(i int) (syscall.WaitStatus, bool) {
	status, ended := d.statuses[i]
	return status, ended
}
