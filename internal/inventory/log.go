package inventory

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/cgrun/cgrun/pkg/report"
)

// ErrNoLog is wrapped by Log for a run that is not known to be detached.
var ErrNoLog = errors.New("no log")

// AllLines makes Log start at the beginning.
const AllLines = -1

// Log copies the output of a detached run to w, with a line wherever it was
// cut. With follow, it goes on until the run has ended.
// It starts that many lines before the present end.
func (r Run) Log(ctx context.Context, w io.Writer, follow bool, lines int) error {
	log, err := r.openLog()
	switch missing := errors.Is(err, fs.ErrNotExist); {
	case missing && r.step != nil:
		return fmt.Errorf("%s has no log; only a sidecar, a detached step or one with kept leftovers has one, and only the latest 64 are kept", r.ID)
	case missing && r.Outcome == report.Refused:
		return fmt.Errorf("%s has no log, because its command never started", r.ID)
	case missing && r.Detached:
		return fmt.Errorf("%s has no log, because none could be made when it started", r.ID)
	case missing:
		return fmt.Errorf("%s has %w", r.ID, ErrNoLog)
	case err != nil:
		return err
	}
	defer log.Close()
	// The log's files are opened as they are reached, so the whole loop runs with
	// the owner's permissions. w is open already and needs none.
	return asUser(r.UID, func() error {
		if lines != AllLines {
			if err := log.CopyLastLines(w, lines); err != nil {
				return err
			}
		}
		for {
			// The writer is looked for first, so that the last copy misses nothing.
			last := !follow || !log.Active()
			if err := log.CopyTo(w); err != nil {
				return err
			}
			if last {
				return log.Finish(w)
			}
			if !poll(ctx, func() bool { return log.Behind() || !log.Active() }) {
				return ctx.Err()
			}
		}
	})
}
