package inventory

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/pkg/report"
)

// recordWait is how long a controller is given to record a run that has ended.
const recordWait = 5 * time.Second

// ErrAbandoned is wrapped by Wait for a run whose end nobody saw or will see.
var ErrAbandoned = errors.New("the run was abandoned")

// Wait returns the run's report once the run has ended.
func (r Run) Wait(ctx context.Context) (*report.Report, error) {
	if r.Foreign || r.State == Failed {
		return nil, fmt.Errorf("%s is not a run of cgrun's, so nobody records how it ends", r.Unit)
	}
	if r.supervised() {
		if err := r.awaitSupervisor(ctx); err != nil {
			return nil, err
		}
	}
	record, err := r.awaitRecord(ctx)
	switch {
	case !errors.Is(err, fs.ErrNotExist):
		return record, err
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case r.State == Abandoned || !r.awaitRemoval(ctx, settleWait):
		return nil, fmt.Errorf(`%s: %w, so its status is not known; "cgrun stop %[1]s" ends what is left`, r.ID, ErrAbandoned)
	case r.Detached && r.history.Dir != "":
		return nil, fmt.Errorf("%s is over, with no status: %w, or its record could not be written in %s", r.ID, ErrAbandoned, r.history.Dir)
	}
	return nil, fmt.Errorf("%s ended and left no record of its status; its history is off or cannot be written", r.ID)
}

func (r Run) awaitSupervisor(ctx context.Context) error {
	c, err := r.open()
	if errors.Is(err, ErrEnded) {
		return nil
	}
	if err != nil {
		return err
	}
	defer c.Close()
	supervisor, err := c.Child(supervisorName)
	if live.Vanished(err) {
		return nil
	}
	if err != nil {
		return err
	}
	defer supervisor.Close()
	return supervisor.WaitEmpty(ctx)
}

// awaitRecord reads the record of a run whose supervisor has gone. The
// controller writes it a moment later.
func (r Run) awaitRecord(ctx context.Context) (record *report.Report, err error) {
	if log, err := r.openLog(); err == nil {
		// A detached controller holds its log to the last.
		defer log.Close()
		waiting := ctx
		if r.dir != "" {
			var cancel context.CancelFunc
			waiting, cancel = context.WithTimeout(ctx, 2*killWait)
			defer cancel()
		}
		poll(waiting, func() bool { return !log.Active() })
		return r.record()
	}
	if !r.supervised() || r.history.Dir == "" {
		return r.record()
	}
	ctx, cancel := context.WithTimeout(ctx, recordWait)
	defer cancel()
	poll(ctx, func() bool {
		record, err = r.record()
		return !errors.Is(err, fs.ErrNotExist)
	})
	return record, err
}

// Log copies the output of a detached run to w, with a line wherever it was
// cut. With follow, it goes on until the run has ended.
func (r Run) Log(ctx context.Context, w io.Writer, follow bool) error {
	log, err := r.openLog()
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s has no log; only a run started with --detach keeps one", r.ID)
	}
	if err != nil {
		return err
	}
	defer log.Close()
	// The segments are opened as they are reached, so all of it is the user's
	// doing. The writes need no permission.
	return asUser(r.UID, func() error {
		for {
			// Whatever was written before the log went quiet is then copied.
			last := !follow || !log.Active()
			if err := log.CopyTo(w); err != nil || last {
				return err
			}
			if !poll(ctx, func() bool { return log.Behind() || !log.Active() }) {
				return ctx.Err()
			}
		}
	})
}
