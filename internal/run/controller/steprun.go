package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/cgrun/cgrun/internal/channel"
	"github.com/cgrun/cgrun/internal/control"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/internal/run/record"
	"github.com/cgrun/cgrun/internal/run/stdio"
	"github.com/cgrun/cgrun/internal/run/step"
	"github.com/cgrun/cgrun/pkg/report"
)

// StepSpec describes a step. Of the Spec, only what a runner.Step has is set.
type StepSpec struct {
	*Spec
	OnlyEnv, KeepLeftovers, Detach bool
	// Within is the step that this one goes below, or 0.
	Within int
}

// StepRun is a step in progress, as its client has it. The client carries the streams, keeps
// the outer deadline and writes the report's file. The run's controller does the rest.
// Its methods are safe for concurrent use.
type StepRun struct {
	*job
	spec     *StepSpec
	deadline *budget.Deadline
	stop     *budget.Stop
	recorder *recorder
	remote   *remoteStep
	streams  *stdio.Set
	// These are known once the step has been accepted. leader is only for showing.
	name           string
	number, leader int
	done           chan struct{}
}

// StartStep returns once the step's command runs, or else the step is over, and reports which.
// Cancelling ctx, then or later, stops a step that is not detached.
func StartStep(ctx context.Context, client *control.Client, spec *StepSpec) (s *StepRun, started bool) {
	spec.ID = ""
	limits := spec.Time
	if spec.Detach {
		// The run's controller keeps this clock, since the output goes there.
		limits.IdleTimeout = 0
	}
	deadline := budget.NewDeadline(limits)
	s = &StepRun{
		spec: spec, deadline: deadline, stop: budget.NewStop(deadline), recorder: newRecorder(spec.Spec),
		remote: &remoteStep{client: client}, done: make(chan struct{}),
	}
	s.job = newJob(s.remote)
	running := make(chan struct{})
	go func() {
		defer close(s.done)
		s.control(ctx, running)
	}()
	select {
	case <-running:
	case <-s.done:
	}
	return s, channel.IsClosed(running)
}

// control is the life of a step in its client.
func (s *StepRun) control(ctx context.Context, running chan<- struct{}) {
	defer s.finish()
	ignoreContext := context.AfterFunc(ctx, s.Stop)
	defer ignoreContext()
	if err := s.request(ctx); err != nil {
		s.recorder.refuse(err)
		return
	}
	s.deadline.Released()
	s.streams.Start(nil)
	s.start(s.streams)

	final, err := s.follow(running, ignoreContext)
	result := s.recorder.result
	if err != nil {
		// The step may still be running, and nothing here can say that it is not.
		result.Outcome, result.Error, result.Cause = report.SupervisorLost, fault.Explain(err), err
		if result.Error.Code == report.CodeTimedOut {
			result.Outcome = report.SupervisorTimeout
		}
		result.Cleanup = record.NoEvidence(s.leader, "only the run's controller can read it")
		s.remote.close()
	} else {
		s.adopt(final)
	}
	s.conclude()
	if result.Outcome == report.Stopped {
		result.StopCause = context.Cause(ctx)
	}
}

func stoppedBeforeStart(ctx context.Context) error {
	if ctx.Err() == nil {
		return nil
	}
	return fmt.Errorf("%w before it started: %w", ErrStopped, context.Cause(ctx))
}

// request sends the step to the run's controller, and returns once that has accepted it.
// After an error nothing has run.
func (s *StepRun) request(ctx context.Context) (err error) {
	options := s.spec.streamOptions()
	// Root may start a step of another user's, who must own the pipes in order to reopen them.
	if s.spec.ReportFile != "" || os.Geteuid() == 0 {
		run, err := s.remote.client.Describe()
		if s.spec.opener = run.OpenFile; err != nil {
			return cmp.Or(s.recorder.open(s.spec.Spec), err)
		}
		if os.Geteuid() == 0 && run.UID != 0 {
			options.Owner = &run.UID
		}
	}
	if err := cmp.Or(s.recorder.open(s.spec.Spec), s.spec.validate(), stoppedBeforeStart(ctx)); err != nil {
		return err
	}
	if s.streams, err = stdio.Open(options, s.deadline, s.stop); err != nil {
		return err
	}
	wanted, files := s.spec.forRequest(s.streams)
	accepted, err := s.remote.start(control.Request{Step: s.spec.Within, Start: wanted}, files, s.deadline, s.stop)
	if err != nil {
		return err
	}
	s.name, s.number, s.leader = accepted.Report.ID, accepted.Report.Step, accepted.Leader
	if accepted.Concealed != nil {
		s.recorder.result.Command = accepted.Concealed
	}
	s.adopt(&accepted.Report)
	return nil
}

// adopt takes over the controller's report, which has only the start of a long command.
func (s *StepRun) adopt(r *report.Report) {
	result := s.recorder.result
	command := result.Command
	result.Report = *r
	result.Command, result.Sidecars, result.Scratch = command, nil, nil
}

// follow listens to the controller until it sends the step's report.
func (s *StepRun) follow(running chan<- struct{}, ignoreContext func() bool) (*report.Report, error) {
	for {
		reply, err := s.remote.receive()
		switch notice := reply.Notice; {
		case err != nil:
			return nil, err
		case reply.Report != nil && reply.Report.Cleanup != nil:
			return reply.Report, nil
		case notice == nil:
			return nil, errors.New("the run's controller sent a message out of turn")
		case notice.Kept != nil:
			return notice.Kept, nil
		case notice.Started && running != nil:
			if s.spec.Detach {
				ignoreContext()
				err = s.remote.detach(s.number)
			}
			close(running)
			if running = nil; err != nil {
				return nil, err
			}
		case notice.Paused:
			s.leaderStopped()
		case notice.LeaderEnded:
			s.remote.leaderEnded.Store(true)
		case notice.Ending:
			s.streams.IdleClock().Stop()
			s.deadline.TeardownBegan()
		}
	}
}

// conclude ends the streams, gives the verdict, and tells the controller what the streams added.
func (s *StepRun) conclude() {
	s.remote.leaderEnded.Store(true)
	result := s.recorder.result
	if s.spec.Detach {
		s.recorder.supervised = hadSupervision(result.Outcome)
		return
	}
	if result.Cleanup == nil {
		s.streams.Finish(&result.Report, true)
	} else {
		s.recorder.supervised = hadSupervision(result.Outcome)
		abandoned := result.Cleanup.CaptureAbandoned
		s.recorder.judge(func(nothingLeft bool) bool { return s.streams.Finish(&result.Report, nothingLeft) || abandoned })
	}
	losses := s.streams.Report(&result.Report)
	result.Truncated, result.Cause = losses.Truncated, cmp.Or(result.Cause, losses.Err)
	if result.Cleanup != nil {
		conclusion := step.Conclusion{Outcome: result.Outcome, Error: result.Error, CaptureAbandoned: result.Cleanup.CaptureAbandoned}
		s.remote.sendNow(control.Request{Conclusion: &conclusion})
	}
}

func hadSupervision(outcome report.Outcome) bool {
	return outcome != report.SupervisorLost && outcome != report.SupervisorTimeout
}

func (s *StepRun) finish() {
	s.remote.close()
	s.recorder.store(s.deadline)
	s.close()
	s.streams.Close()
	s.recorder.close()
}

// ID is RUN/N, or empty for a step that was refused.
func (s *StepRun) ID() string { return s.name }

// Number is the step's within its run. It is -1, which no step has, for one that was refused.
func (s *StepRun) Number() int { return cmp.Or(s.number, -1) }

// Wait returns when the step is over and its report is stored.
func (s *StepRun) Wait() *Result {
	<-s.done
	return s.recorder.result
}

// Stop begins the teardown, with the outcome stopped. It does not wait.
func (s *StepRun) Stop() { s.stop.Request(report.Stopped) }

// Signal sends sig to the step's process group.
func (s *StepRun) Signal(sig syscall.Signal) error { return s.remote.signalGroup(sig) }

// SignalLeader sends sig to the step's first process alone.
func (s *StepRun) SignalLeader(sig syscall.Signal) error { return s.remote.signal(step.Leader, sig) }

func (s *StepSpec) validate() error {
	streams := s.Streams.Commands[0]
	_, stdinIsFile := streams.Stdin.(*os.File)
	switch output := &s.Streams; {
	case len(s.main().Args) == 0:
		return fault.Invalid(fault.Command, "no command to run")
	case s.KeepLeftovers && output.Strict:
		return fault.Invalid(fault.Strict, "%s waits for a verdict, and %s returns without one; use one", fault.Strict, fault.KeepLeftovers)
	case !s.Detach:
	case streams.Stdin != nil && !stdinIsFile:
		return fault.Invalid(fault.Stdin, "the input of a detached step must be a file")
	case streams.Stdout != nil || streams.Stderr != nil || output.Capture > 0 || output.StopOnOverflow || output.Strict ||
		output.Terminal == stdio.TerminalAlways || output.Log != nil || output.OnActivity != nil || output.OnChunk != nil:
		return fault.Invalid(fault.Capture, "the output of a detached step goes to its log, and cannot be captured or shown")
	}
	return s.Validate()
}

func (s *StepSpec) streamOptions() stdio.Options {
	spec := *s.Spec
	spec.WaitAll = s.WaitAll || s.KeepLeftovers
	options := spec.streamOptions()
	if s.Detach {
		options.Terminal, options.NoOutput = stdio.TerminalNever, true
	}
	return options
}

// forRequest returns what the run's controller needs, and the files that go with it.
func (s *StepSpec) forRequest(streams *stdio.Set) (*step.Spec, []*os.File) {
	command := s.main()
	wanted := &step.Spec{
		Args: command.Args, Env: command.Env, OnlyEnv: s.OnlyEnv, Dir: command.Dir,
		Time: s.Time, StopSignal: s.StopSignal, WaitAll: s.WaitAll, KeepLeftovers: s.KeepLeftovers, Detach: s.Detach,
		FailOnLeak: s.FailOnLeak, Limits: s.Scope.Limits, Labels: s.Labels,
	}
	wanted.Time.OuterTimeout = 0
	var files []*os.File
	eachFile(0, *command, streams, func(fd int, file *os.File) {
		wanted.FDs, files = append(wanted.FDs, fd), append(files, file)
	})
	if _, terminal := streams.Files(0); terminal != nil {
		wanted.Terminal, files = true, append(files, terminal)
	}
	return wanted, files
}
