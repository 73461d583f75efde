package step

import (
	"context"
	"errors"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/channel"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/run/record"
	"github.com/cgrun/cgrun/internal/run/spawner"
	"github.com/cgrun/cgrun/internal/run/teardown"
	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// freezeTime bounds the wait for processes that are stuck in the kernel. They freeze
// when they come out.
const freezeTime = time.Second

// Step is one command of a run, from its preparation until its report is final. Prepare
// and Run belong to one goroutine. Any may call the other methods.
type Step struct {
	table   *Table
	spec    Spec
	number  int
	spawner *spawner.Conn
	// concealed is the command, if stand-ins had to be put in it.
	concealed []string
	// parent is the step that started this one, if any.
	parent *Step
	depth  int
	caller Caller
	// tearingDown and uncleanSteps, which counts unclean children, are guarded by the table.
	tearingDown  bool
	uncleanSteps int

	// stopping ends, with a stopReason as its cause, when the step is to be stopped.
	// graceLeft ends when its processes are to be killed without further waiting.
	stopping, graceLeft context.Context
	stop                context.CancelCauseFunc
	endGrace            context.CancelFunc

	// cgroup is nil if the layer is waived.
	cgroup    *scope.Step
	owner     pidfdgroup.Owner
	group     pidfdgroup.Group
	subreaper *pidfdgroup.Subreaper
	output    *output

	// mu guards the fields below, and keeps the descriptors above open while it is held.
	mu sync.Mutex
	// owned is true from the end of Prepare until the descriptors are closed.
	owned bool
	// leader is the PID of the command, for showing. It is set along with owned.
	leader int
	// graceEnds is when graceTimer will end graceLeft.
	graceEnds  time.Time
	graceTimer *time.Timer
	// report is complete once tornDown is closed, and final once finished is.
	report             report.Report
	tornDown, finished chan struct{}
}

// stopReason is why a step is stopped that has not ended by itself.
type stopReason report.Outcome //nolint:errname // It is the cause of a context, and no failure.

func (r stopReason) Error() string { return string(r) }

// Name is how users name the step: RUN/N.
func (s *Step) Name() string { return s.table.run.ID + "/" + strconv.Itoa(s.number) }

// describe fills in what the report can say before the step starts.
func (s *Step) describe() {
	run := &s.table.run
	s.report = report.Report{
		Schema: report.Schema, ID: s.Name(), Run: run.ID, Step: s.number, Command: live.ClipCommand(s.spec.Args), Origin: run.Origin,
		FailOnLeak: s.spec.FailOnLeak,
	}
	s.report.StartedAt, s.report.Directory, s.report.Labels = time.Now(), s.dir(), s.spec.Labels
	if s.parent != nil {
		s.report.ParentStep = s.parent.number
	}
	s.spec.Time.Into(&s.report.Limits)
}

// TornDown is closed when the step's teardown is over.
func (s *Step) TornDown() <-chan struct{} { return s.tornDown }

// Stop begins the teardown, with reason as the outcome. The first reason counts.
func (s *Step) Stop(reason report.Outcome) { s.stop(stopReason(reason)) }

// StopWithin is Stop, and also leaves the step no more than grace before it is killed.
func (s *Step) StopWithin(reason report.Outcome, grace time.Duration) {
	s.mu.Lock()
	if ends := time.Now().Add(grace); !channel.IsClosed(s.tornDown) && (s.graceTimer == nil || ends.Before(s.graceEnds)) {
		s.stopGraceTimer()
		s.graceEnds, s.graceTimer = ends, time.AfterFunc(grace, s.endGrace)
	}
	s.mu.Unlock()
	if grace <= 0 {
		s.endGrace()
	}
	s.Stop(reason)
}

func (s *Step) stopGraceTimer() {
	if s.graceTimer != nil {
		s.graceTimer.Stop()
	}
}

// Target says which of a step's processes a signal is for.
type Target int

// The targets.
const (
	Group Target = iota
	Leader
	// Everything is every process of the step, nested steps included. Without the
	// cgroup layer it is the group.
	Everything
)

// Signal sends sig to the target. Once the step has ended, the error is os.ErrProcessDone.
func (s *Step) Signal(target Target, sig syscall.Signal) error {
	return s.whileOwned(func() error {
		switch {
		case target == Leader:
			return s.owner.SignalLeader(s.group, sig)
		case target == Group || s.cgroup == nil:
			return teardown.SignalGroup(&s.owner, s.group, s.wholeCgroup(), sig)
		}
		pids, err := s.cgroup.PIDs()
		_, signalErr := s.cgroup.Signal(pids, sig)
		return errors.Join(err, signalErr)
	})
}

// LeaderLives reports whether the step's first process has yet to exit.
func (s *Step) LeaderLives() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.owned && teardown.LeaderLives(&s.owner, s.group)
}

// Freeze suspends every process of the step, or resumes them. Without the cgroup layer it
// stops or continues the group.
func (s *Step) Freeze(frozen bool) error {
	return s.whileOwned(func() error {
		switch {
		case s.cgroup == nil && frozen:
			return teardown.SignalGroup(&s.owner, s.group, nil, syscall.SIGSTOP)
		case s.cgroup == nil:
			return teardown.SignalGroup(&s.owner, s.group, nil, syscall.SIGCONT)
		case !frozen:
			return s.cgroup.Thaw()
		case s.stopping.Err() != nil:
			return os.ErrProcessDone
		}
		ctx, cancel := context.WithTimeout(context.Background(), freezeTime)
		defer cancel()
		return s.cgroup.Freeze(ctx)
	})
}

func (s *Step) whileOwned(op func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.owned {
		return os.ErrProcessDone
	}
	return op()
}

// wholeCgroup is the step's cgroup, or nil if the layer is waived.
func (s *Step) wholeCgroup() *scope.Cgroup {
	if s.cgroup == nil {
		return nil
	}
	return s.cgroup.Cgroup
}

// Progress is a live step as it is at one moment.
type Progress struct {
	// Report has no outcome yet, and its usage is that so far.
	Report report.Report
	// Leader is the PID of the command, and Cgroup the path of the step's cgroup. Both
	// are only for showing.
	Leader                     int
	Cgroup                     string
	Detached, Stopping, Frozen bool
	// Concealed, if set, is the whole command with stand-ins for the secrets that it had.
	Concealed []string `json:",omitempty"`
}

// Accepted describes a step that has been prepared, and has used nothing yet.
func (s *Step) Accepted() Progress {
	return Progress{Report: s.snapshot(), Leader: s.group.PID, Concealed: s.concealed}
}

// Progress describes the step now.
func (s *Step) Progress() Progress {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := Progress{Report: s.report, Stopping: s.stopping.Err() != nil}
	if !s.owned {
		return p
	}
	p.Leader, p.Detached = s.group.PID, s.spec.Detach
	if s.cgroup != nil {
		p.Cgroup, p.Report.Usage = s.cgroup.Path(), s.cgroup.Usage()
		p.Frozen, _ = s.cgroup.Frozen()
	}
	p.Report.Usage.WallSeconds = new(time.Since(s.report.StartedAt).Seconds())
	return p
}

// Wait returns the step's final report, or nil if it was refused or ctx ends first.
func (s *Step) Wait(ctx context.Context) *report.Report {
	select {
	case <-s.finished:
	case <-ctx.Done():
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.report.Cleanup == nil {
		return nil
	}
	return new(s.report)
}

// Finish makes the report final, once Run has returned. c is what the client found in
// the streams, or nil if it was lost first. A conclusion can only make the report worse.
func (s *Step) Finish(c *Conclusion) {
	s.mu.Lock()
	if channel.IsClosed(s.finished) {
		s.mu.Unlock()
		return
	}
	r := &s.report
	if !channel.IsClosed(s.tornDown) {
		r.Outcome, r.Error = report.SupervisorTimeout, fault.New(report.CodeTimedOut, fault.None, "the step's teardown was not over when its run ended", "")
		r.Cleanup, r.EndedAt = record.NoEvidence(s.leader, "the teardown was not over"), time.Now()
	} else {
		s.conclude(c)
	}
	final := new(*r)
	// The table must have the report before anyone who waits is told of it.
	s.table.remove(s, final)
	close(s.finished)
	s.mu.Unlock()
}

func (s *Step) conclude(c *Conclusion) {
	r := &s.report
	endedByItself := r.Outcome == report.Exited || r.Outcome == report.Signaled
	if c == nil {
		if endedByItself && r.Error == nil {
			r.Error = fault.New(report.CodeLost, fault.None, "whoever started the step did not confirm that its output was delivered", "")
		}
		return
	}
	if endedByItself && (c.Outcome == report.OutputLimit || c.Outcome == report.Timeout || c.Outcome == report.Stopped) {
		r.Outcome = c.Outcome
	}
	if r.Error == nil && c.Error != nil {
		r.Error = fault.New(report.CodeStreamFailed, fault.None, live.Clip(c.Error.Cause), "")
	}
	// The sandbox gets no say in the verdict of its run.
	if c.CaptureAbandoned && !s.caller.Inside {
		cleanup := *r.Cleanup
		cleanup.CaptureAbandoned = true
		cleanup.Verdict = record.Verdict(&cleanup, true)
		r.Cleanup = &cleanup
	}
}

// finishBy waits for the client to finish the step, and does so itself when ctx ends.
func (s *Step) finishBy(ctx context.Context) {
	select {
	case <-s.finished:
	case <-ctx.Done():
		s.Finish(nil)
	}
}
