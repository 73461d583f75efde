package pid1

import (
	"context"
	"errors"
	"os"
	"slices"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

// terminalTimeout bounds each of the init's waits that concern the terminal.
const terminalTimeout = time.Second

// childInfo is the kernel's siginfo_t for SIGCHLD, on 64-bit machines.
type childInfo struct {
	_, _, code, _  int32
	pid, _, status int32
	_              [100]byte
}

// childKilled is CLD_KILLED.
const childKilled = 2

// reap collects children until there is none, which for PID 1 means that the
// sandbox is empty. It waits in the kernel, since os/signal costs two threads
// of the command's pids.max.
func (in *sandboxInit) reap() error {
	for {
		var info childInfo
		err := unix.Waitid(unix.P_ALL, 0, (*unix.Siginfo)(unsafe.Pointer(&info)), unix.WEXITED|unix.WSTOPPED|unix.WNOWAIT|unix.WALL, nil)
		if errors.Is(err, unix.ECHILD) && !in.steps.waitForChild() {
			return nil
		}
		if err = os.NewSyscallError("waitid", err); err == nil {
			err = in.collect(info)
		}
		// Owner.Unanchor reaps the terminal's anchor process itself, so a child may
		// be gone by the time that it is collected here.
		if err != nil && !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.ESRCH) && !errors.Is(err, unix.ECHILD) {
			return err
		}
	}
}

func (in *sandboxInit) collect(info childInfo) error {
	// A child keeps its number until its parent reaps it.
	child, err := pidfd.Open(int(info.pid))
	if err != nil {
		return err
	}
	defer child.Close()
	index := slices.IndexFunc(in.leaders, func(g pidfdgroup.Group) bool { return g.PID == int(info.pid) })
	if index >= 0 && in.ended[index] {
		index = -1
	}
	if index < 0 && info.code == childKilled && info.status == int32(unix.SIGHUP) {
		in.noteHangUp(child)
	}
	status, exited, err := child.Reap()
	stopped := err == nil && !exited && child.Stopped()
	switch {
	case index < 0:
	case exited:
		in.ended[index] = true
		in.unanchor(in.leaders[index], 0)
		_ = in.conn.Send(Notice{Index: index, Status: &status})
	case stopped:
		_ = in.conn.Send(Notice{Index: index, Stopped: true})
	}
	return err
}

// noteHangUp reports an orphan that died with its terminal's leader. The
// launcher needs the orphan's PID on the host, which it can read only until the
// orphan is reaped, so this waits for its acknowledgement.
func (in *sandboxInit) noteHangUp(orphan *pidfd.Handle) {
	if in.terminal < 0 {
		return
	}
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	if in.owner.Wait(ended, in.leaders[in.terminal]) != nil {
		return
	}
	file, err := orphan.File()
	if err != nil {
		return
	}
	defer file.Close()
	if in.conn.Send(Notice{HungUp: true}, file) == nil {
		select {
		case <-in.hangUpAcknowledged:
		case <-time.After(terminalTimeout):
		}
	}
}

// serveLateOrders runs beside reap. It takes the orders that concern the terminal
// and steps, and notices the loss of the launcher.
func (in *sandboxInit) serveLateOrders() {
	defer close(in.hangUpAcknowledged)
	defer in.steps.allowExit()
	for {
		o, files, err := in.conn.Receive()
		switch {
		case err != nil && in.exitWithLauncher:
			syscall.Exit(0)
		case err != nil:
			return
		case in.takeStepOrder(o, files):
		case o.Release != nil:
			in.release(*o.Release)
		case o.Unanchor != nil:
			in.unanchor(in.leaders[in.terminal], *o.Unanchor)
			_ = in.conn.Send(Notice{Unanchored: true})
		case len(in.hangUpAcknowledged) == 0:
			in.hangUpAcknowledged <- struct{}{}
		}
	}
}

func (in *sandboxInit) unanchor(group pidfdgroup.Group, stop syscall.Signal) {
	if in.terminal >= 0 {
		ctx, cancel := context.WithTimeout(context.Background(), terminalTimeout)
		defer cancel()
		_ = in.owner.Unanchor(ctx, group, stop) // An anchor that stays is killed with the rest.
	}
}
