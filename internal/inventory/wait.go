package inventory

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/pkg/report"
)

// recordWait is how long a controller is given to record a run that has ended.
const recordWait = 5 * time.Second

// ErrAbandoned is wrapped by Wait for a run whose end nobody saw or will see.
var ErrAbandoned = errors.New("the run was abandoned")

// errUnfinished is wrapped by awaitRecord if the run's controller lives, but is
// suspended or is waiting for the reader of its output.
var errUnfinished = errors.New("its controller has not finished the report")

// Wait returns the run's final report. It waits for as long as the run lasts, and
// then for as long as its controller may still change how it ended.
func (r Run) Wait(ctx context.Context) (*report.Report, error) {
	if r.step != nil {
		return r.step.wait(ctx)
	}
	if r.Foreign || r.State == Failed {
		return nil, fmt.Errorf("%s is not a run of cgrun's, so nobody records how it ends", r.Unit)
	}
	if r.supervised() {
		if err := r.awaitSupervisor(ctx); err != nil {
			return nil, err
		}
	}
	marked, err := r.awaitMarker(ctx)
	if err != nil {
		return nil, err
	}
	if !marked && r.dir == "" {
		r.awaitLog(ctx)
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
	return nil, fmt.Errorf("%s ended and left no record of its status; its history is off or cannot be written, or cgrun was killed", r.ID)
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

// awaitMarker waits until nobody holds r's marker, and reports whether r has one.
func (r Run) awaitMarker(ctx context.Context) (marked bool, err error) {
	marker := r.openMarker()
	if marker == nil {
		return false, nil
	}
	defer marker.Close()
	return true, live.AwaitRelease(ctx, marker)
}

// awaitLog waits until a detached run's controller has closed its log, which is
// the last thing that it does. It reports whether r has a log.
func (r Run) awaitLog(ctx context.Context) (logged bool) {
	log, err := r.openLog()
	if err != nil {
		return false
	}
	defer log.Close()
	poll(ctx, func() bool { return !log.Active() })
	return true
}

// awaitRecord reads the final record of a run whose supervisor has gone, and gives
// the controller a moment to write it. The error wraps errUnfinished if one may
// still come, and fs.ErrNotExist if none will.
func (r Run) awaitRecord(ctx context.Context) (record *report.Report, err error) {
	soon, cancel := context.WithTimeout(ctx, recordWait)
	defer cancel()
	marked, err := r.awaitMarker(soon)
	if err != nil {
		// A controller that is still removing scratch has stored its record.
		if record, err = r.record(); errors.Is(err, fs.ErrNotExist) && r.unfinished() {
			return nil, fmt.Errorf("%s: %w", r.ID, errUnfinished)
		}
		return record, err
	}
	// A detached controller goes on to remove its own scope.
	leaving, cancel := context.WithTimeout(ctx, 2*killWait)
	defer cancel()
	if logged := r.awaitLog(leaving); logged || marked || !r.supervised() || r.history.Dir == "" {
		return r.record()
	}
	// The run has removed its marker, or an older release started it without one.
	poll(soon, func() bool {
		record, err = r.record()
		return !errors.Is(err, fs.ErrNotExist)
	})
	return record, err
}
