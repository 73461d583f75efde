package launch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/internal/linux/proc"
	"github.com/cgrun/cgrun/internal/sandbox/linkmount"
	"github.com/cgrun/cgrun/internal/sandbox/pid1"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
)

// Instance is a launched sandbox. Start and Release its commands, then call
// Next until it gives io.EOF. Only Unanchor, ServeSteps, AllowExit and Close may run
// beside another method.
type Instance struct {
	owner   *pidfdgroup.Owner
	group   pidfdgroup.Group
	conn    *fdpass.Conn[pid1.Order, pid1.Notice]
	stderr  *os.File
	rlimits map[int]unix.Rlimit
	// links are mounted, with the rights of user, once bwrap has made the sandbox.
	links []linkmount.Mount
	user  *pidfdgroup.Credential

	commands []command
	opened   bool
	// initMayGoOn is false while the init waits for an empty order.
	initMayGoOn bool
	unanchored  chan struct{}
	// early has the events that came while a Release waited for its answer.
	early []Event
}

type command struct {
	group   pidfdgroup.Group
	program string
	ended   bool
}

// Group holds bwrap and the init. They ignore every signal that can be ignored
// and leave once the sandbox is empty; killing them kills all that is in it.
// The caller reaps bwrap.
func (in *Instance) Group() pidfdgroup.Group { return in.group }

// Open lets bwrap make the sandbox, and returns once its init is ready.
func (in *Instance) Open(ctx context.Context) error {
	if err := in.owner.Release(ctx, in.group); err != nil && ctx.Err() != nil {
		return gaveUp(ctx)
	} else if err != nil {
		// The error is not wrapped, or a failed exec of bwrap would pass for the command's.
		return fault.New(report.CodeUnavailable, fault.Sandbox, "cannot start bwrap: "+err.Error(), "")
	}
	in.opened = true
	_, namespace, err := in.exchange(ctx, pid1.Order{Ping: true}, nil)
	defer fdpass.CloseAll(namespace)
	if err == nil && len(namespace) == 1 && len(in.links) > 0 {
		// The sandbox is safe without these mounts. git's configuration is then read-only, which
		// git itself reports, and a link that is replaced is found after the run.
		_ = linkmount.Apply(ctx, namespace[0], in.user, in.links)
	}
	if errors.Is(err, io.EOF) {
		err = diagnose(in.stderrText(), readSysctl)
	}
	return err
}

// Start leaves a command waiting at its gate inside the sandbox, as a further group of
// the owner. It calls Open if the caller has not. The group's Parent is the init.
//
// c's Credential and Nice are those given to Launch. Its Cgroup, if set, must be below
// the one given there. None of its Files may be a directory.
func (in *Instance) Start(ctx context.Context, c pidfdgroup.Command) (pidfdgroup.Group, error) {
	if !in.opened {
		if err := in.Open(ctx); err != nil {
			return pidfdgroup.Group{}, err
		}
	}
	for fd, file := range c.Files {
		if info, err := file.Stat(); err == nil && info.IsDir() {
			return pidfdgroup.Group{}, fault.New(report.CodeUnsafe, fault.Files,
				fmt.Sprintf("descriptor %d is a directory, from which the sandbox could reach every file of the host", fd),
				fmt.Sprintf("show the directory with %s or %s", fault.ReadOnly, fault.Writable))
		}
	}
	s := &pid1.Start{
		Args: c.Args, Env: c.Env, PIDVariables: c.PIDVariables, Path: c.Path, Dir: c.Dir,
		FDs: slices.Sorted(maps.Keys(c.Files)), Terminal: c.Terminal != nil, JobControl: c.JobControl,
		Rlimits: map[int]unix.Rlimit{}, Signals: c.Signals, Cgroup: c.Cgroup != nil, NoExec: c.NoExec, ExtraGateTime: c.ExtraGateTime,
	}
	maps.Copy(s.Rlimits, c.Rlimits)
	maps.Copy(s.Rlimits, in.rlimits)
	var files []*os.File
	for _, fd := range s.FDs {
		files = append(files, c.Files[fd])
	}
	if s.Terminal {
		files = append(files, c.Terminal)
	}
	if s.Cgroup {
		files = append(files, c.Cgroup)
	}
	_, files, err := in.exchange(ctx, pid1.Order{Start: s}, files)
	defer fdpass.CloseAll(files)
	if errors.Is(err, io.EOF) {
		err = diagnose(in.stderrText(), readSysctl)
	}
	if err != nil {
		return pidfdgroup.Group{}, err
	}
	group, err := in.adopt(files)
	if err != nil {
		return pidfdgroup.Group{}, err
	}
	program := c.Path
	if program == "" && !c.NoExec {
		program = c.Args[0]
	}
	in.commands = append(in.commands, command{group: group, program: program})
	return group, nil
}

// adopt owns the gate behind a pidfd, if it is a child of this bwrap's init.
func (in *Instance) adopt(files []*os.File) (pidfdgroup.Group, error) {
	if len(files) != 1 {
		return pidfdgroup.Group{}, errors.New("the sandbox's init sent no pidfd")
	}
	group, err := pidfdgroup.Identify(files[0])
	if err != nil {
		return group, err
	}
	parent, err := proc.ReadStat(group.Parent)
	if err != nil {
		return group, err
	}
	if parent.Parent != in.group.PID || group.UID != in.group.UID {
		return group, fmt.Errorf("%w: process %d is not the sandbox's", pidfdgroup.ErrNotOwned, group.PID)
	}
	return group, in.owner.Adopt(group, files[0])
}

// Release lets a command run, with the errors of pidfdgroup.Owner.Release.
func (in *Instance) Release(ctx context.Context, group pidfdgroup.Group) error {
	index := slices.IndexFunc(in.commands, func(c command) bool { return c.group == group })
	if index < 0 {
		return pidfdgroup.ErrNotOwned
	}
	answer, _, err := in.exchange(ctx, pid1.Order{Release: &index}, nil)
	switch {
	case errors.Is(err, io.EOF):
		// The command may have run, and brought the OOM killer on its sandbox.
		return nil
	case err == nil && answer.Errno != 0:
		return &pidfdgroup.ExecError{Program: in.commands[index].program, Errno: syscall.Errno(answer.Errno)}
	}
	return err
}

// HoldGates has the init fork steps before the commands are released. It comes after the last Start.
func (in *Instance) HoldGates() error {
	in.initMayGoOn = true
	return in.conn.Send(pid1.Order{HoldGates: true})
}

// Listen has the init bind socket at a path in the sandbox, and listen on it. The caller
// closes its copy.
func (in *Instance) Listen(ctx context.Context, socket *os.File, path string) error {
	_, _, err := in.exchange(ctx, pid1.Order{Listen: path}, []*os.File{socket})
	return err
}

// ServeSteps has the init fork the steps that are ordered on socket. The caller closes its copy.
func (in *Instance) ServeSteps(socket *os.File) error {
	return in.conn.Send(pid1.Order{Spawner: true}, socket)
}

// AllowExit lets an init that was told to stay exit once the sandbox is empty.
func (in *Instance) AllowExit() error { return in.conn.Send(pid1.Order{MayExit: true}) }

// exchange sends an order and waits for the answer.
func (in *Instance) exchange(ctx context.Context, o pid1.Order, files []*os.File) (pid1.Notice, []*os.File, error) {
	// If bwrap has failed, the send does too, and the receive says why.
	if err := in.conn.Send(o, files...); err != nil && !errors.Is(err, unix.EPIPE) && !errors.Is(err, unix.ECONNRESET) {
		return pid1.Notice{}, nil, err
	}
	answer, files, err := in.receive(ctx)
	for err == nil && (answer.Status != nil || answer.Stopped || answer.HungUp) {
		if event, ok := in.eventFor(answer, files); ok {
			in.early = append(in.early, event)
		}
		fdpass.CloseAll(files)
		answer, files, err = in.receive(ctx)
	}
	if err == nil && answer.Error != "" {
		err = fault.New(report.CodeFailed, fault.Sandbox, "in the sandbox: "+answer.Error, "")
	}
	return answer, files, err
}

func (in *Instance) receive(ctx context.Context) (pid1.Notice, []*os.File, error) {
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		in.conn.SetDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	n, files, err := in.conn.Receive()
	if !stop() {
		<-interrupted
		in.conn.SetDeadline(time.Time{})
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = gaveUp(ctx)
	}
	return n, files, err
}

// gaveUp is the error for a wait that ended because ctx did.
func gaveUp(ctx context.Context) error {
	err := fmt.Errorf("wait for the sandbox: %w", ctx.Err())
	if errors.Is(err, context.DeadlineExceeded) {
		return fault.Tag(report.CodeTimedOut, fault.Sandbox, err)
	}
	return err
}

// stderrText returns the start of what bwrap and the init wrote to their stderr.
func (in *Instance) stderrText() string {
	buffer := make([]byte, 1024)
	n, _ := in.stderr.ReadAt(buffer, 0)
	return strings.TrimSpace(string(buffer[:n]))
}

// Close ends a Next that is waiting. It signals nothing.
func (in *Instance) Close() error {
	_ = in.stderr.Close()
	return in.conn.Close()
}
