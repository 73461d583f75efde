package sidecar

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/internal/run/step"
	"github.com/cgrun/cgrun/pkg/report"
)

// Set is the named sidecars of one run. Its methods accept nil, for a run that has none.
type Set struct {
	table *step.Table
	time  budget.Limits
	// endRun asks for the run's teardown, because of a sidecar.
	endRun func()
	// cancelStart makes start give up, and started is closed when it has returned.
	cancelStart context.CancelFunc
	started     chan struct{}

	// mu guards the list, and each sidecar's fields from readyAfter on.
	mu       sync.Mutex
	launched []*sidecar
	// notReady says why the command cannot start.
	notReady error
}

// A sidecar is one that has been launched.
type sidecar struct {
	*Spec
	number int
	step   *step.Step
	output *watchedOutput
	// running is closed once its command runs, ending when its teardown begins, and
	// ended when its report is final.
	running, ending, ended chan struct{}

	readyAfter *float64
	// asked says that the run has told it to stop, and early that it ended before that.
	asked, early bool
	// outlivedCommand says that it still ran when the command had exited. Its end is then not early.
	outlivedCommand bool
}

// Start starts the sidecars in the background, as the first steps of table. It then calls
// ready, or endRun if one does not get ready. endRun is also called if a required one ends.
func Start(specs []Spec, table *step.Table, limits budget.Limits, ready, endRun func()) *Set {
	ctx, cancel := context.WithCancel(context.Background())
	s := &Set{table: table, time: limits, endRun: endRun, cancelStart: cancel, started: make(chan struct{})}
	go func() {
		defer close(s.started)
		for i := range specs {
			if err := s.start(ctx, &specs[i], i+1); ctx.Err() != nil {
				return
			} else if err != nil {
				s.change(func() { s.notReady = fmt.Errorf("the sidecar %s %w", specs[i].Name, err) })
				endRun()
				return
			}
		}
		ready()
	}()
	return s
}

func (s *Set) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
}

// start returns once the sidecar is ready.
func (s *Set) start(ctx context.Context, spec *Spec, number int) (err error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("cannot start: %w", err)
	}
	defer null.Close()
	c := &sidecar{
		Spec: spec, number: number, output: newWatchedOutput(spec.ReadyLine),
		running: make(chan struct{}), ending: make(chan struct{}), ended: make(chan struct{}),
	}
	wanted := spec.asStep()
	wanted.Detach, wanted.Time = true, budget.Limits{Grace: s.time.Grace, KillWait: s.time.KillWait}
	if c.step, err = s.table.Prepare(wanted, []*os.File{null}, step.Caller{Sidecar: number, Output: c.output}); err != nil {
		return fmt.Errorf("cannot start: %w", err)
	}
	// The checks are made while the command is at its gate, so they know what was there before.
	checks, began := s.checksFor(c, null), time.Now()
	s.change(func() { s.launched = append(s.launched, c) })
	go s.run(c)
	if err := c.awaitReady(ctx, checks); err != nil {
		return err
	}
	s.change(func() { c.readyAfter = new(time.Since(began).Seconds()) })
	return nil
}

// run is the life of a sidecar's step.
func (s *Set) run(c *sidecar) {
	defer close(c.ended)
	beginEnding := sync.OnceFunc(func() {
		var endsRun bool
		s.change(func() {
			c.early = !c.asked && !c.outlivedCommand
			endsRun = c.early && c.Required
		})
		if close(c.ending); endsRun {
			s.endRun()
		}
	})
	final := c.step.Run(func(notice step.Notice) {
		if notice.Started {
			close(c.running)
		} else if notice.Ending {
			beginEnding()
		}
	})
	beginEnding()
	// The request to stop may have come just after the sidecar's own end.
	s.change(func() { c.early = c.early || final.Outcome != report.Stopped && !c.outlivedCommand })
	c.step.Finish(&step.Conclusion{})
}

// CommandEnded notes which sidecars still run. The end of one of those no longer fails the run.
func (s *Set) CommandEnded() {
	if s != nil {
		s.change(func() {
			for _, c := range s.launched {
				c.outlivedCommand = c.step.LeaderLives()
			}
		})
	}
}

// CancelStart starts no further sidecar, and gives up waiting for one. It does not wait.
func (s *Set) CancelStart() {
	if s != nil {
		s.cancelStart()
	}
}

// Stop returns when every sidecar has been torn down, which must come after the table's Stop.
// They are asked from the last to the first. Each has an equal share of the grace that is
// left before the next is asked too, and all of it before it is killed.
func (s *Set) Stop(grace time.Duration) {
	killAt := time.Now().Add(grace)
	s.cancelStart()
	<-s.started
	for i, c := range slices.Backward(s.launched) {
		s.change(func() { c.asked = true })
		c.step.StopWithin(report.Stopped, time.Until(killAt))
		select {
		case <-c.ended:
		case <-time.After(time.Until(killAt) / time.Duration(i+1)):
		}
	}
	for _, c := range s.launched {
		<-c.ended
	}
}

// ExpectEnd says that the sidecars are about to be killed with the rest of the run.
func (s *Set) ExpectEnd() {
	if s != nil {
		s.cancelStart()
		s.change(func() {
			for _, c := range s.launched {
				c.asked = true
			}
		})
	}
}

// Report fills in the sidecars' entries, once the table is closed. If one has failed the run,
// it also sets the error, and the outcome of a run that would pass for a success.
func (s *Set) Report(r *report.Report) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	failure := s.notReady
	for _, c := range s.launched {
		entry := &r.Sidecars[slices.IndexFunc(r.Sidecars, func(e report.Sidecar) bool { return e.Name == c.Name })]
		final := c.step.Progress().Report
		entry.Step, entry.Status, entry.ReadySeconds, entry.EndedEarly = c.number, final.Status, c.readyAfter, c.early
		if c.early || c.readyAfter == nil {
			entry.LastLines = c.output.lastLines()
		}
		switch {
		case final.Outcome == report.ExecFailed:
			failure = fmt.Errorf("the sidecar %s cannot start: %w", c.Name, final.Error)
		case c.early && c.readyAfter == nil:
			failure = fmt.Errorf("the sidecar %s %s before it was ready", c.Name, describeEnd(&final))
		case c.early && c.Required && (failure == nil || errors.Is(failure, errEnded)):
			failure = fmt.Errorf("the required sidecar %s %s before the command had ended", c.Name, describeEnd(&final))
		}
	}
	passed := r.Outcome == report.Exited && r.ExitCode != nil && *r.ExitCode == 0
	if failure != nil && (passed || r.Outcome == report.SidecarFailed) {
		r.Outcome, r.Error = report.SidecarFailed, fault.New(report.CodeSidecarFailed, fault.NamedSidecars, failure.Error(), "")
	}
}

func describeEnd(r *report.Report) string {
	switch {
	case r.Outcome == report.OOM:
		return "ran out of memory"
	case r.ExitCode != nil:
		return fmt.Sprintf("exited with %d", *r.ExitCode)
	case r.Signal != "":
		return "died of " + r.Signal
	}
	return "ended"
}
