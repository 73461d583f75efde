package sandbox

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
func (in *Instance) Next(ctx context.Context) (Event, error) {
	for {
		if !in.proceeding {
			in.proceeding = true
			_ = in.conn.Send(order{}) // If the init is gone, the receive says so.
		}
		n, files, err := in.receive(ctx)
		index := slices.IndexFunc(in.commands, func(c command) bool { return !c.ended })
		if errors.Is(err, io.EOF) && index >= 0 {
			// When a namespace's init ends, the kernel kills all that is in it.
			n = notice{Index: index, Status: new(syscall.WaitStatus(unix.SIGKILL))}
		} else if err != nil {
			return Event{}, err
		}
		event, ok := in.hear(n, files)
		fdpass.CloseAll(files)
		if ok {
			return event, nil
		}
	}
}

// hear reports false for an answer, whose caller may have given up.
func (in *Instance) hear(n notice, files []*os.File) (Event, bool) {
	switch {
	case n.Unanchored && len(in.unanchored) == 0:
		in.unanchored <- struct{}{}
	case n.HungUp && len(files) == 1:
		in.proceeding = false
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
// The init sees to it when the leader exits, so only a stop needs it. It must
// run beside Next, and the sandbox must not be frozen.
func (in *Instance) Unanchor(ctx context.Context, stop syscall.Signal) error {
	if err := in.conn.Send(order{Unanchor: &stop}); err != nil {
		return err
	}
	select {
	case <-in.unanchored:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
