package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/internal/linux/reexec"
	"github.com/cgrun/cgrun/internal/linux/threads"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

// initRole is the init's one argument. bwrap cannot set argv[0] before 0.9.
const initRole = "cgrun-init"

var initCalled atomic.Bool

// Init becomes the sandbox's init, and never returns, if this process was
// started as one.
func Init() {
	initCalled.Store(true)
	if len(os.Args) != 2 || os.Args[1] != initRole || os.Args[0] != initByDescriptor && os.Args[0] != initByMount {
		return
	}
	if err := runInit(); err != nil {
		fmt.Fprintln(os.Stderr, initRole+":", err)
		os.Exit(1)
	}
	// Not os.Exit, whose hooks can take a second under the race detector.
	syscall.Exit(0)
}

// sandboxInit is PID 1 of the sandbox. When it ends, the kernel kills the rest.
type sandboxInit struct {
	conn  *fdpass.Conn[notice, order]
	owner pidfdgroup.Owner
	// leaders are by index. Each is waiting at its gate, running or ended.
	leaders        []pidfdgroup.Group
	waiting, ended map[int]bool
	// terminal is the index of the command with job control, or -1.
	terminal int
	tethered bool
	// seen ticks when the launcher is done with a notice of a hang-up.
	seen chan struct{}
}

func runInit() error {
	// The kernel gives PID 1 only the signals that it handles, but Go handles
	// these by dying. A stop of the scope sends one, and so may the command.
	signal.Ignore(unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT, unix.SIGPIPE, unix.SIGABRT, unix.SIGTRAP,
		unix.SIGILL, unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV, unix.SIGSTKFLT, unix.SIGSYS)
	unix.CloseOnExec(linkFD)
	conn, err := fdpass.New[notice, order](controlFD)
	if err != nil {
		return err
	}
	if err := reexec.Begin(initRole); err != nil {
		return err
	}
	// The commands have this user's id, and no other bar to ptrace or /proc/1/fd.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl PR_SET_DUMPABLE", err)
	}
	// The launcher decides whether a host without group signals will do.
	in := sandboxInit{
		conn: conn, owner: pidfdgroup.Owner{AllowUnsupported: true},
		waiting: map[int]bool{}, ended: map[int]bool{}, terminal: -1, seen: make(chan struct{}, 1),
	}
	if err := in.obey(); err != nil {
		return err
	}
	for index := range in.waiting {
		_ = in.owner.SignalLeader(in.leaders[index], unix.SIGKILL)
	}
	if in.terminal >= 0 || in.tethered {
		go in.attend()
	}
	return in.reap()
}

// obey carries out orders until the last. If the launcher is lost, whatever
// was released runs on unless tethered, for those who hold the cgroup to end.
func (in *sandboxInit) obey() error {
	for {
		o, files, err := in.conn.Receive()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case o.Settings != nil:
			in.tethered = o.Settings.Tethered
			if err := o.Settings.apply(); err != nil {
				return err
			}
		case o.Start != nil:
			in.start(o.Start, files)
		case o.Release != nil:
			in.release(*o.Release)
		default:
			return nil
		}
	}
}

func (s *settings) apply() error {
	for _, mark := range s.Landmarks {
		if err := mark.check(); err != nil {
			return err
		}
	}
	if s.Umask != nil {
		unix.Umask(*s.Umask)
	}
	// One waits for children, one for sockets and timers, and one runs the rest.
	needed := 3
	if s.Terminal || s.Tethered {
		needed++
	}
	if s.Link {
		needed++
		if err := serveLink(s.ProxyPort); err != nil {
			return err
		}
	}
	if s.CloseAbstract {
		needed++
		if err := closeAbstractSockets(); err != nil {
			return err
		}
	}
	threads.Reserve(needed)
	return nil
}

func (in *sandboxInit) start(s *start, files []*os.File) {
	command := pidfdgroup.Command{
		Args: s.Args, Path: s.Path, Env: s.Env, Dir: s.Dir,
		Files: map[int]*os.File{}, Rlimits: s.Rlimits, Signals: s.Signals, JobControl: s.JobControl,
	}
	for i, fd := range s.FDs {
		command.Files[fd] = files[i]
	}
	if s.Terminal {
		command.Terminal = files[len(s.FDs)]
	}
	index := len(in.leaders)
	group, err := in.owner.Start(command)
	fdpass.CloseAll(files)
	var leader *os.File
	if err == nil {
		in.leaders, in.waiting[index] = append(in.leaders, group), true
		if s.JobControl && s.Terminal {
			in.terminal = index
		}
		leader, err = in.owner.Export(group)
	}
	if err != nil {
		_ = in.conn.Send(notice{Index: index, Error: err.Error()})
		return
	}
	_ = in.conn.Send(notice{Index: index}, leader)
	_ = leader.Close()
}

func (in *sandboxInit) release(index int) {
	delete(in.waiting, index)
	answer := notice{Index: index}
	var failed *pidfdgroup.ExecError
	if err := in.owner.Release(context.Background(), in.leaders[index]); errors.As(err, &failed) {
		answer.Errno = int(failed.Errno)
	} else if err != nil {
		answer.Error = err.Error()
	}
	_ = in.conn.Send(answer)
}
