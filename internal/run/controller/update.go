package controller

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/control"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/internal/run/events"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// updateTime bounds each of an update's waits, for systemd and for the supervisor.
const updateTime = 4 * time.Second

const backstopGone = "the timeout was extended, so systemd's timer for the run is gone; the run now has no deadline if cgrun's own processes are all killed"

// updater changes the limits and the allowed hosts of a live run, for the clients of its control socket.
type updater struct {
	// scope is nil if the cgroup layer is waived.
	scope      *scope.Scope
	deadline   *budget.Deadline
	supervisor *supervisorConn
	sandbox    *sandboxSide
	events     *events.Log
	// taken gets the supervisor's answer to each update: whether it came in time.
	taken chan bool

	// mu lets one update be made at a time.
	mu     sync.Mutex
	closed bool
	note   live.Note
	// made sums up the updates so far. It is nil before the first.
	made *protocol.Update
}

func errRunEnding() error { return fault.New(report.CodeEnded, fault.None, "the run is ending", "") }

func (u *updater) update(wanted control.Update) (*report.Update, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.closed {
		return nil, errRunEnding()
	}
	if len(wanted.AllowHosts)+len(wanted.DenyHosts) == 0 {
		return u.changeLimits(wanted)
	}
	// Nothing changes if a host is refused.
	changeHosts, err := u.sandbox.planHosts(wanted.AllowHosts, wanted.DenyHosts)
	if err != nil {
		return nil, err
	}
	answer := &report.Update{Limits: u.note.Limits}
	if wanted.Timeout != nil || !wanted.Limits.IsZero() {
		if answer, err = u.changeLimits(wanted); err != nil {
			return answer, err
		}
	}
	hosts, err := changeHosts()
	if err != nil {
		return nil, err
	}
	answer.AllowedHosts = append([]string{}, hosts...)
	u.events.Add(report.Event{Kind: report.HostsChanged, AllowedHosts: answer.AllowedHosts})
	return answer, nil
}

func (u *updater) changeLimits(wanted control.Update) (*report.Update, error) {
	if wanted.Timeout != nil {
		if err := u.checkTimeout(*wanted.Timeout); err != nil {
			return nil, err
		}
	}
	now := protocol.Update{Update: report.Update{Limits: u.note.Limits}}
	if err := u.changeCeilings(wanted.Limits, &now.Limits); err != nil {
		return nil, err
	}
	var err error
	if wanted.Timeout != nil {
		err = u.moveDeadline(*wanted.Timeout, &now)
	}
	answer := now.Update
	if u.made != nil {
		now.Warnings = append(now.Warnings, u.made.Warnings...)
	}
	// The ceilings hold by now, even if the deadline could not be moved.
	u.made = &now
	if untold := u.tellSupervisor(); err == nil && wanted.Timeout != nil {
		err = untold
	}
	if u.note.Limits = now.Limits; u.scope != nil {
		_ = u.scope.Root.SetNote(live.RunKey, u.note.Encode())
	}
	u.events.Add(report.Event{Kind: report.LimitsChanged, Limits: &now.Limits})
	return &answer, err
}

func (u *updater) checkTimeout(timeout time.Duration) error {
	switch outer := u.deadline.OuterTimeout; {
	case timeout < 0 || timeout >= units.Forever:
		return fault.Invalid(fault.Timeout, "the timeout %v is out of range", timeout)
	case outer > 0 && (timeout == 0 || timeout >= outer):
		return fault.Invalid(fault.Timeout, "the timeout must stay below the run's outer timeout of %s", units.FormatDuration(outer))
	}
	return nil
}

// changeCeilings leaves in limits what has been read back.
func (u *updater) changeCeilings(wanted scope.Limits, limits *report.Limits) error {
	if wanted.IsZero() {
		return nil
	}
	if u.scope == nil {
		return fault.New(report.CodeCannotEnforce, fault.Resources, "cannot limit a run that has no cgroup", "")
	}
	if err := u.scope.Update(wanted); err != nil {
		return err
	}
	limits.SetCeilings(u.scope.Payload.Limits())
	return nil
}

// moveDeadline moves the outermost timer first, so that none fires before the one inside it.
func (u *updater) moveDeadline(timeout time.Duration, now *protocol.Update) error {
	times := u.deadline.Limits
	if times.Timeout = timeout; u.scope != nil {
		ctx, cancel := context.WithTimeout(context.Background(), updateTime)
		defer cancel()
		lifetime := times.WallTime()
		if lifetime > 0 {
			lifetime += pidfdgroup.GateTimeout
		}
		if cancelled, err := u.scope.OutlastBackstop(ctx, lifetime); err != nil {
			return fault.Tag(report.CodeCannotEnforce, fault.Timeout, fmt.Errorf("cannot cancel systemd's timer for the run: %w", err))
		} else if cancelled {
			now.Warnings = append(now.Warnings, backstopGone)
		}
	}
	ends, moved := u.deadline.MoveTimeout(timeout)
	if !moved {
		return errRunEnding()
	}
	now.Timeout, u.note.Deadline = &timeout, ends
	times.Into(&now.Limits)
	return nil
}

// tellSupervisor has it move its own timer, and keep the limits for a report that it may
// have to store.
func (u *updater) tellSupervisor() error {
	select {
	case <-u.taken: // This answers an earlier update, which had given up on it.
	default:
	}
	u.supervisor.sendNow(protocol.Request{Update: u.made})
	select {
	case inTime := <-u.taken:
		if !inTime {
			return errRunEnding()
		}
		return nil
	case <-time.After(updateTime):
		return fault.New(report.CodeTimedOut, fault.Timeout, "the run's supervisor has not confirmed the new timeout", "")
	}
}

// answered passes on the supervisor's answer.
func (u *updater) answered(inTime bool) {
	select {
	case u.taken <- inTime:
	default:
	}
}

// close refuses further updates, and puts those that were made in r.
func (u *updater) close(r *report.Report) {
	u.answered(false)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.closed = true
	u.made.Into(r)
}
