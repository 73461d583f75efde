package launch

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/internal/linux/proc"
	"github.com/cgrun/cgrun/internal/sandbox/pid1"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
)

// Event says that a command's leader has stopped, or else how it ended.
type Event struct {
	Group   pidfdgroup.Group
	Stopped bool
	Status  syscall.WaitStatus
	// HungUp, if set, is all that the event says: an orphan died of the SIGHUP
	// that the kernel sends when the leader of a terminal exits.
	HungUp *report.Process
}

// Next returns the next event, or io.EOF once the sandbox is empty. The first
// call kills the commands that were not released.
func (in *Instance) Next(ctx context.Context) (event Event, err error) {
	if len(in.early) > 0 {
		event, in.early = in.early[0], in.early[1:]
		return event, nil
	}
	for {
		if !in.initMayGoOn {
			in.initMayGoOn = true
			_ = in.conn.Send(pid1.Order{}) // If the init is gone, the receive says so.
		}
		n, files, err := in.receive(ctx)
		index := slices.IndexFunc(in.commands, func(c command) bool { return !c.ended })
		if errors.Is(err, io.EOF) && index >= 0 {
			// When a namespace's init ends, the kernel kills all that is in it.
			n = pid1.Notice{Index: index, Status: new(syscall.WaitStatus(unix.SIGKILL))}
		} else if err != nil {
			return Event{}, err
		}
		event, ok := in.eventFor(n, files)
		fdpass.CloseAll(files)
		if ok {
			return event, nil
		}
	}
}

// eventFor turns a notice into an event. It reports false for a notice that is
// the answer to an order, which can arrive after its sender has given up.
func (in *Instance) eventFor(n pid1.Notice, files []*os.File) (Event, bool) {
	switch {
	case n.Unanchored && len(in.unanchored) == 0:
		in.unanchored <- struct{}{}
	case n.HungUp && len(files) == 1:
		in.initMayGoOn = false
		pid, err := proc.PIDOf(int(files[0].Fd()))
		if err != nil || pid <= 0 {
			break
		}
		return Event{HungUp: &report.Process{PID: pid, Command: proc.Name(pid), Signal: "SIGHUP"}}, true
	case n.Index < 0 || n.Index >= len(in.commands):
	case n.Status != nil:
		in.commands[n.Index].ended = true
		return Event{Group: in.commands[n.Index].group, Status: *n.Status}, true
	case n.Stopped:
		return Event{Group: in.commands[n.Index].group, Stopped: true}, true
	}
	return Event{}, false
}

// Unanchor is pidfdgroup.Owner.Unanchor for the command that has JobControl.
// The init does this itself when the leader exits, so only a stop needs it. It must
// run beside Next, and the sandbox must not be frozen.
func (in *Instance) Unanchor(ctx context.Context, stop syscall.Signal) error {
	if err := in.conn.Send(pid1.Order{Unanchor: &stop}); err != nil {
		return err
	}
	select {
	case <-in.unanchored:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
