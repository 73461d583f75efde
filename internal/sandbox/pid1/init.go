// Package pid1 is the sandbox's init: this executable, started again by bwrap as
// PID 1 of the sandbox.
//
// The init starts and releases commands as its launcher orders, reaps every
// process of the sandbox, and reports how the commands ended. The launcher is the
// process that started bwrap. [Order] describes what the two say to each other.
package pid1

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/internal/linux/reexec"
	"github.com/cgrun/cgrun/internal/linux/sigaction"
	"github.com/cgrun/cgrun/internal/linux/threads"
	"github.com/cgrun/cgrun/internal/sandbox/network"
	"github.com/cgrun/cgrun/internal/sandbox/procattr"
	"github.com/cgrun/cgrun/internal/sandbox/seccomp"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

var initCalled atomic.Bool

// Available reports whether this program calls Init, and so can be the init.
func Available() bool { return initCalled.Load() }

// Init becomes the sandbox's init, and never returns, if this process was
// started as one.
func Init() {
	initCalled.Store(true)
	if len(os.Args) != 2 || os.Args[1] != Role || os.Args[0] != PathByDescriptor && os.Args[0] != PathByMount {
		return
	}
	exit(runInit())
}

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, Role+":", err)
		os.Exit(1)
	}
	// Not os.Exit, whose hooks can take a second under the race detector.
	syscall.Exit(0)
}

// sandboxInit is PID 1 of the sandbox. When it ends, the kernel kills the rest.
type sandboxInit struct {
	conn  *fdpass.Conn[Notice, Order]
	owner pidfdgroup.Owner
	// leaders has the commands in the order of their starts. waiting and ended say,
	// by index, which of them are still at their gates and which have been reaped.
	leaders        []pidfdgroup.Group
	waiting, ended map[int]bool
	// terminal is the index of the command with job control, or -1.
	terminal         int
	exitWithLauncher bool
	// attributes apply to every command, and are nil without an OCI bundle.
	attributes *procattr.Attributes
	// hangUpAcknowledged receives a value when the launcher has dealt with a Notice
	// that has HungUp.
	hangUpAcknowledged chan struct{}
	steps              *steps
}

// checkCaller refuses to be the init of anything but a sandbox. Anyone who can execute
// the program can give it the init's arguments and a socket, and the init runs whatever
// that socket tells it to.
func checkCaller() error {
	if reexec.GainedPrivileges() {
		return errors.New("refused: the program is set-user-ID, set-group-ID or has file capabilities")
	}
	if os.Getpid() != 1 {
		return errors.New("refused: this process is not PID 1 of a sandbox")
	}
	// The launcher is outside the sandbox's PID namespace, where it has the number 0. Its
	// user proves nothing: a root launcher is unmapped in another user's sandbox.
	peer, err := unix.GetsockoptUcred(ControlFD, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return fmt.Errorf("refused: descriptor %d: %w", ControlFD, err)
	}
	if peer.Pid != 0 {
		return fmt.Errorf("refused: descriptor %d leads to process %d, which is inside the sandbox", ControlFD, peer.Pid)
	}
	return nil
}

func runInit() error {
	if err := checkCaller(); err != nil {
		return err
	}
	// The kernel gives PID 1 only the signals that it handles, but the Go runtime
	// handles many by exiting. A stop of the scope sends one, and so may the command.
	sigaction.Discard()
	unix.CloseOnExec(BridgeFD)
	conn, err := fdpass.New[Notice, Order](ControlFD)
	if err != nil {
		return err
	}
	if err := reexec.Begin(Role); err != nil {
		return err
	}
	// The launcher decides whether a host without group signals will do.
	in := sandboxInit{
		conn: conn, owner: pidfdgroup.Owner{AllowUnsupported: true},
		waiting: map[int]bool{}, ended: map[int]bool{}, terminal: -1, hangUpAcknowledged: make(chan struct{}, 1), steps: newSteps(),
	}
	if err := in.serveOrders(); err != nil {
		return err
	}
	for index := range in.waiting {
		_ = in.owner.SignalLeader(in.leaders[index], unix.SIGKILL)
	}
	go in.serveLateOrders()
	go func() { exit(in.reap()) }()
	in.steps.serve()
	select {}
}

// serveOrders carries out orders until the empty one, or until the launcher is
// lost. Released commands outlive a lost launcher unless exitWithLauncher is set:
// whoever holds the cgroup ends them.
func (in *sandboxInit) serveOrders() error {
	for {
		o, files, err := in.conn.Receive()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case o.Settings != nil:
			in.exitWithLauncher, in.attributes = o.Settings.ExitWithLauncher, o.Settings.Process
			if !o.Settings.StayWhenEmpty {
				in.steps.allowExit()
			}
			if err := o.Settings.apply(); err != nil {
				return err
			}
		case o.Ping:
			in.answerPing()
		case o.Listen != "" && len(files) == 1:
			_ = in.conn.Send(listen(files[0], o.Listen))
		case in.takeStepOrder(o, files):
		case o.Start != nil:
			in.start(o.Start, files)
		case o.Release != nil:
			in.release(*o.Release)
		case o.HoldGates:
			clear(in.waiting)
			return nil
		default:
			return nil
		}
	}
}

// answerPing sends the sandbox's mount namespace along, for the launcher to add mounts to.
func (in *sandboxInit) answerPing() {
	var files []*os.File
	if namespace, err := os.Open("/proc/self/ns/mnt"); err == nil {
		defer namespace.Close()
		files = append(files, namespace)
	}
	_ = in.conn.Send(Notice{}, files...)
}

// takeStepOrder carries out o if it concerns steps, and reports whether it does.
func (in *sandboxInit) takeStepOrder(o Order, files []*os.File) bool {
	if o.MayExit {
		in.steps.allowExit()
	}
	if o.Spawner && len(files) == 1 {
		in.steps.socket <- files[0]
	}
	return o.MayExit || o.Spawner
}

func (s *Settings) apply() error {
	for _, check := range s.MountChecks {
		if err := check.verify(); err != nil {
			return err
		}
	}
	if s.Process != nil {
		if err := s.Process.SetInherited(); err != nil {
			return err
		}
	}
	// The commands have the init's user id. Only this keeps them from tracing it and
	// from opening /proc/1/fd.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl PR_SET_DUMPABLE", err)
	}
	// The threads are made now, because the command may later use up pids.max. One
	// waits for children, one for sockets and timers, one forks steps, and one runs the rest.
	needed := 4
	if s.Network.Bridged {
		needed++
		if err := network.ServeSockets(BridgeFD); err != nil {
			return err
		}
	}
	// Once a goroutine is locked to its thread, Go starts a thread for making others.
	if s.Network.CloseAbstract || s.Process != nil {
		needed++
	}
	if s.Network.CloseAbstract {
		if err := network.CloseAbstractSockets(); err != nil {
			return err
		}
	}
	threads.Reserve(needed)
	return nil
}

func (in *sandboxInit) start(s *Start, files []*os.File) {
	command := pidfdgroup.Command{
		Args: s.Args, Path: s.Path, Env: s.Env, PIDVariables: s.PIDVariables, Dir: s.Dir,
		Files: map[int]*os.File{}, Rlimits: s.Rlimits, Signals: s.Signals, JobControl: s.JobControl, NoExec: s.NoExec, ExtraGateTime: s.ExtraGateTime,
	}
	for i, fd := range s.FDs {
		command.Files[fd] = files[i]
	}
	if s.Terminal {
		command.Terminal = files[len(s.FDs)]
	}
	if s.Cgroup {
		command.Cgroup, command.Seccomp = files[len(files)-1], [][]unix.SockFilter{seccomp.DenyClone3()}
	}
	if in.attributes != nil && in.attributes.Seccomp != nil {
		// The filter of a bundle must come last, since it may deny the installing of another.
		command.Seccomp = append(command.Seccomp, in.attributes.Seccomp)
	}
	index := len(in.leaders)
	if index == 0 {
		in.steps.template = pidfdgroup.Command{Rlimits: command.Rlimits, Signals: command.Signals, Seccomp: command.Seccomp}
	}
	group, err := in.owner.Start(command)
	fdpass.CloseAll(files)
	var leader *os.File
	if err == nil {
		in.leaders, in.waiting[index] = append(in.leaders, group), true
		if s.JobControl && s.Terminal {
			in.terminal = index
		}
		if in.attributes != nil {
			err = in.attributes.SetPriorities(group.PID)
		}
	}
	if err == nil {
		leader, err = in.owner.Export(group)
	}
	if err != nil {
		_ = in.conn.Send(Notice{Index: index, Error: err.Error()})
		return
	}
	_ = in.conn.Send(Notice{Index: index}, leader)
	_ = leader.Close()
}

func (in *sandboxInit) release(index int) {
	delete(in.waiting, index)
	answer := Notice{Index: index}
	var failed *pidfdgroup.ExecError
	if err := in.owner.Release(context.Background(), in.leaders[index]); errors.As(err, &failed) {
		answer.Errno = int(failed.Errno)
	} else if err != nil {
		answer.Error = err.Error()
	}
	_ = in.conn.Send(answer)
}
