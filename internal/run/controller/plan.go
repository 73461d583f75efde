package controller

import (
	"os"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/linux/reexec"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/run/sidecar"
	"github.com/cgrun/cgrun/internal/run/stdio"
	"github.com/cgrun/cgrun/internal/sandbox"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

// newPlan returns all that the supervisor needs to know, and the files that go with it,
// which stay their owners' to close. enter tells it to move into a scope that exists.
func (c *controller) newPlan(enter bool) (*protocol.Plan, protocol.Files, error) {
	spec := c.spec
	plan := &protocol.Plan{
		Credential: spec.credential(), Nice: spec.Nice, Inherited: spec.Inherited,
		Signals: pidfdgroup.CurrentSignals(), TimerSlack: reexec.TimerSlack(),
		AllowNoGroups: spec.AllowNoGroups, AllowNoCgroup: spec.AllowNoCgroup,
		Time: spec.Time, WaitAll: spec.WaitAll, Open: spec.Open, StopSignals: []syscall.Signal{spec.StopSignal},
		NamedSidecars: len(spec.NamedSidecars), SidecarWait: sidecar.LongestWait(spec.NamedSidecars),
		// The supervisor gives up first, because it can say what it was waiting for.
		LaunchTimeout: time.Until(c.deadline.ForceAt()) * 9 / 10,
	}
	if spec.Scope.SendSIGHUP && spec.StopSignal != syscall.SIGHUP {
		plan.StopSignals = append(plan.StopSignals, syscall.SIGHUP)
	}
	var files protocol.Files
	if err := c.recorder.addTo(plan, &files); err != nil {
		return nil, nil, err
	}
	for i, command := range spec.Commands {
		plan.Commands = append(plan.Commands, planCommand(i, command, c.streams, &files))
	}
	c.service.addTo(plan, c.tree.placement)
	c.sandbox.addTo(plan, &files)
	c.tree.addTo(plan, &files, enter)
	if spec.AllowSteps && plan.Sandbox != nil {
		socket, err := c.steps.socketForSandbox()
		if err != nil {
			return nil, nil, err
		}
		plan.Sandbox.StepSocket, plan.Sandbox.StepSocketPath = files.Add(socket), sandbox.StepSocket
	}
	return plan, files, nil
}

func planCommand(i int, command Command, streams *stdio.Set, files *protocol.Files) protocol.Command {
	_, terminal := streams.Files(i)
	planned := protocol.Command{
		Args: command.Args, Env: command.Env, Dir: command.Dir,
		Files: map[int]protocol.File{}, Terminal: files.Add(terminal),
	}
	eachFile(i, command, streams, func(fd int, file *os.File) { planned.Files[fd] = files.Add(file) })
	return planned
}

// eachFile visits every descriptor that command i is to have.
func eachFile(i int, command Command, streams *stdio.Set, visit func(fd int, file *os.File)) {
	blocking := func(fd int, file *os.File) {
		// As with os/exec, Fd makes a file blocking again if Go had made it non-blocking.
		// A file that was inherited keeps its flags.
		file.Fd()
		visit(fd, file)
	}
	standard, _ := streams.Files(i)
	for fd, file := range standard {
		blocking(fd, file)
	}
	for fd, file := range command.Files {
		blocking(fd, file)
	}
}
