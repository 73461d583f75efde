package sidecar

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/channel"
	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/linux/proc"
	"github.com/cgrun/cgrun/internal/run/step"
	"github.com/cgrun/cgrun/pkg/report"
)

// The pause between two checks doubles from firstPause to lastPause.
const (
	firstPause = 5 * time.Millisecond
	lastPause  = 160 * time.Millisecond
)

var errEnded = errors.New("ended before it was ready")

// A check looks once at a sidecar, and says why it is not ready yet.
type check func(context.Context) error

// checksFor returns the checks that the sidecar asks for, the cheapest first.
func (s *Set) checksFor(c *sidecar, null *os.File) (checks []check) {
	if c.ReadyLine != "" {
		checks = append(checks, func(context.Context) error {
			if !c.output.hasWanted() {
				return fmt.Errorf("it has not printed %.60q", c.ReadyLine)
			}
			return nil
		})
	}
	if c.ReadyPort != 0 {
		checks = append(checks, newListener(c.step.Accepted().Leader, uint16(c.ReadyPort)))
	}
	if len(c.ReadyCommand) > 0 {
		checks = append(checks, func(ctx context.Context) error { return s.runCheck(ctx, c, null) })
	}
	return checks
}

// awaitReady returns once each check has passed.
func (c *sidecar) awaitReady(ctx context.Context, checks []check) error {
	ctx, cancel := context.WithTimeout(ctx, c.ReadyTimeout)
	defer cancel()
	select {
	case <-c.running:
	case <-c.ending:
	case <-ctx.Done():
		if !channel.IsClosed(c.running) {
			return fmt.Errorf("was not ready after %s: it had not even started", units.FormatDuration(c.ReadyTimeout))
		}
	}
	if !channel.IsClosed(c.running) {
		return errEnded
	}
	for _, look := range checks {
		var lacks error
		for pause := firstPause; ; pause = min(2*pause, lastPause) {
			err := look(ctx)
			if err == nil {
				break
			}
			// A check that the timeout has cut short says less than the one before.
			if lacks == nil || ctx.Err() == nil {
				lacks = err
			}
			select {
			case <-c.ending:
				return errEnded
			case <-ctx.Done():
				return fmt.Errorf("was not ready after %s: %w", units.FormatDuration(c.ReadyTimeout), lacks)
			case <-time.After(pause):
			}
		}
	}
	return nil
}

// newListener returns a check for a socket that listens on port, in the network of the process
// pid, and that is not there now. A connection would also reach a server that has the port
// already, and the command would then run against somebody else's database.
func newListener(pid int, port uint16) check {
	before, _ := proc.Listeners(pid, port)
	return func(context.Context) error {
		now, err := proc.Listeners(pid, port)
		switch {
		case slices.ContainsFunc(now, func(socket string) bool { return !slices.Contains(before, socket) }):
			return nil
		case err != nil:
			return err
		case len(now) > 0:
			return fmt.Errorf("another process had port %d already", port)
		}
		return fmt.Errorf("nothing listens on port %d", port)
	}
}

// runCheck runs the sidecar's ReadyCommand as a step that leaves no report.
func (s *Set) runCheck(ctx context.Context, c *sidecar, null *os.File) error {
	wanted := c.asStep()
	wanted.Args, wanted.FDs, wanted.StopSignal, wanted.Time.KillWait = c.ReadyCommand, []int{0, 1, 2}, syscall.SIGKILL, s.time.KillWait
	probe, err := s.table.Prepare(wanted, []*os.File{null, null, null}, step.Caller{Unlisted: true})
	if err != nil {
		return fmt.Errorf("its check cannot start: %w", err)
	}
	defer probe.Finish(&step.Conclusion{})
	go func() {
		select {
		case <-ctx.Done():
		case <-c.ending:
		case <-probe.TornDown():
		}
		probe.Stop(report.Timeout)
	}()
	switch final := probe.Run(func(step.Notice) {}); {
	case final.Outcome == report.Timeout:
		return errors.New("its check does not end")
	case final.Error != nil:
		return fmt.Errorf("its check failed: %w", final.Error)
	case final.ExitStatus() != 0:
		return errors.New("its check " + describeEnd(final))
	}
	return nil
}
