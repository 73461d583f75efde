package controller

import (
	"context"
	"errors"
	"fmt"

	"github.com/cgrun/cgrun/internal/channel"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/internal/snapshot"
	"github.com/cgrun/cgrun/internal/state/layout"
	"github.com/cgrun/cgrun/pkg/report"
)

// snapshotSide records the working directory before and after a run. Its methods accept
// nil, for a run that takes no snapshots.
type snapshotSide struct {
	recording *snapshot.Recording
	// progress is told how a long snapshot is getting on.
	progress func(snapshot.Progress)
}

// prepareSnapshots finds the directory to record, and changes nothing. It must come before
// the sandbox is planned, since a bundle replaces the command's directory with one of its own.
func prepareSnapshots(ctx context.Context, spec *Spec) (*snapshotSide, error) {
	if !spec.Snapshot {
		return nil, nil
	}
	recording, err := snapshot.Prepare(layout.OwnSnapshots(), spec.ID, spec.main().Dir)
	if err != nil {
		return nil, snapshotRefusal("the working directory", err)
	}
	return &snapshotSide{recording, snapshot.ProgressIn(ctx)}, nil
}

// createStore must come before the sandbox is planned too, so that there is a directory to mask.
func (s *snapshotSide) createStore() error {
	if s == nil {
		return nil
	}
	return snapshotRefusal(s.recording.Project(), s.recording.CreateStore())
}

// takeFirst sets r.Snapshot. A request to stop ends it.
func (s *snapshotSide) takeFirst(r *report.Report, deadline *budget.Deadline, stop *budget.Stop) (err error) {
	if s == nil {
		return nil
	}
	deadline.Exempt(func(ctx context.Context) {
		ctx, cancel := s.context(ctx, stop.Requested())
		defer cancel()
		r.Snapshot, err = s.recording.Before(ctx)
	})
	return snapshotRefusal(s.recording.Project(), err)
}

// takeSecond must follow the verdict, and all that cgrun itself does to the project. A run
// that was stopped needs it as much as any, so only a request that comes meanwhile ends it.
func (s *snapshotSide) takeSecond(r *report.Report, deadline *budget.Deadline, stop *budget.Stop) {
	if r.Snapshot == nil {
		return
	}
	interrupt := stop.Requested()
	if channel.IsClosed(interrupt) {
		interrupt = nil
	}
	deadline.Exempt(func(ctx context.Context) {
		ctx, cancel := s.context(ctx, interrupt)
		defer cancel()
		summary, err := s.recording.After(ctx, r.Outcome == report.Refused || r.Cleanup.Verdict == report.Clean)
		switch {
		case r.Outcome == report.Refused:
			r.Snapshot = nil
		case err != nil:
			r.Warnings = append(r.Warnings, fmt.Sprintf("cannot record %s after the run: %v", s.recording.Project(), err))
		default:
			r.Snapshot = summary
		}
	})
}

// context returns one for a snapshot, which ends when interrupt is closed.
func (s *snapshotSide) context(parent context.Context, interrupt <-chan struct{}) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(snapshot.WithProgress(parent, s.progress))
	go func() {
		select {
		case <-interrupt:
			cancel(errInterrupted)
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}

var errInterrupted = errors.New("it was interrupted")

func (s *snapshotSide) close() {
	if s != nil {
		s.recording.Close()
	}
}

// snapshotRefusal explains why a run cannot have its first snapshot. Nil stays nil.
func snapshotRefusal(what string, err error) error {
	code, remedy := report.CodeFailed, "set "+fault.Snapshot.String()+"=false to run without one"
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errInterrupted):
		remedy = ""
	case errors.Is(err, snapshot.ErrTooLarge):
		code, remedy = report.CodeInvalid, "run from a smaller directory, have git ignore its large ones, or "+remedy
	case snapshot.IsFull(err):
		code, remedy = report.CodeUnavailable, "make room, or "+remedy
	}
	return fault.New(code, fault.Snapshot, fmt.Sprintf("cannot take a snapshot of %s: %v", what, err), remedy)
}
