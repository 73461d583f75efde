// Package jobctl connects a run to the signals and the terminal of its caller,
// so that the cgrun command and the command that it runs behave as one job.
//
//	job, err := jobctl.Catch(ctx)
//	process, err := job.Start(spec)
//	result := job.Wait()
//
// A signal that is sent to cgrun goes on to the command, a stop signal suspends
// both, and TERM ends the run. The package changes the whole process, for good,
// so it is for the cgrun command and not for the library.
package jobctl

import (
	"context"
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/channel"
	"github.com/cgrun/cgrun/internal/linux/sigaction"
	"github.com/cgrun/cgrun/internal/manager"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

// launchPatience is how long a launch may go on after a signal that asks the job
// to end. Ctrl-C must work even while systemd does not answer.
const launchPatience = 2 * time.Second

var errTerminated = errors.New("terminated signal received")

// A Job is this process, standing in for the command of one run.
type Job struct {
	// ctx ends when the run is to be stopped, or its launch given up.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// terminated is closed by the first TERM.
	terminated chan struct{}
	// interrupted ticks at a signal that asks the job to end, once the run is over.
	interrupted chan struct{}
	control     control
	// inService says that a service manager started this very process.
	inService bool

	mu sync.Mutex
	// process is nil until the launch has ended. Signals wait in held until then.
	process *runner.Process
	held    []sigaction.Event
	over    bool
}

// Catch takes over every signal that can be caught. None ends this process from
// then on, and a write to a closed pipe fails with EPIPE. The run is started in a
// context that derives from ctx.
func Catch(ctx context.Context) (*Job, error) {
	j := &Job{terminated: make(chan struct{}), interrupted: make(chan struct{}, 1)}
	j.ctx, j.cancel = context.WithCancelCause(ctx)
	j.inService = manager.StartedThisProcess()
	j.control.changed = make(chan struct{}, 1)
	SurviveBrokenPipes()
	// A stop signal that the caller ignores is to stop neither side.
	return j, sigaction.Catch(sigaction.All&^ignoredAtStart(stopSignals), j.receive)
}

// Context ends when the run is to be stopped. It is for work that comes before
// the launch.
func (j *Job) Context() context.Context { return j.ctx }

// Terminated is closed once this process has got TERM. A nil Job never gets it.
func (j *Job) Terminated() <-chan struct{} {
	if j == nil {
		return nil
	}
	return j.terminated
}

// Interrupted ticks when INT, QUIT, HUP or ABRT arrives after [Job.Wait] has
// returned. A nil Job never gets them.
func (j *Job) Interrupted() <-chan struct{} {
	if j == nil {
		return nil
	}
	return j.interrupted
}

// Start is runner.Start. Once the command runs, it gets the signals that came
// during the launch, and this process leaves the caller's working directory so
// that its file system can be unmounted.
func (j *Job) Start(spec runner.Spec) (*runner.Process, error) {
	return j.follow(runner.Start(j.ctx, forThisProcess(spec)))
}

// Open is Start for a run without a command.
func (j *Job) Open(spec runner.Spec) (*runner.Process, error) {
	return j.follow(runner.Open(j.ctx, forThisProcess(spec)))
}

// StartStep is Start for a step of run.
func (j *Job) StartStep(run *runner.Control, step runner.Step) (*runner.Process, error) {
	return j.follow(run.StartStep(j.ctx, step))
}

func forThisProcess(spec runner.Spec) runner.Spec {
	// This process has no other children, and as a PID 1 it must reap strangers.
	spec.Subreaper, spec.Scope.InService = true, true
	return spec
}

// follow takes over the outcome of a launch.
func (j *Job) follow(p *runner.Process, err error) (*runner.Process, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if err != nil {
		j.over = true
		j.control.take() // There is no command to suspend.
	} else {
		_ = os.Chdir("/") // Staying is no reason to fail.
		for _, event := range j.held {
			forward(p, event)
		}
	}
	j.process, j.held = p, nil
	go j.control.follow(p)
	return p, err
}

// Wait returns the result of the run that [Job.Start] began.
func (j *Job) Wait() *runner.Result {
	result := j.process.Wait()
	j.mu.Lock()
	j.over = true
	j.mu.Unlock()
	shareInterrupt(j.process, result)
	return result
}

// FatalSignal returns the signal that this process should die of, in order to end as
// the command did. It returns 0 if this process should exit with a status.
func (j *Job) FatalSignal(result *runner.Result) syscall.Signal {
	const signalBase = 128
	status := result.ExitStatus()
	switch {
	case !j.inService:
		// A shell stops its loop for a command that dies of INT, but not for one that
		// exits with 130.
		if result.Outcome == report.Signaled && status == signalBase+int(syscall.SIGINT) {
			return syscall.SIGINT
		}
	case status > signalBase && result.ExitCode == nil:
		// systemd takes a death by TERM for a clean stop, but status 143 for a failure.
		return syscall.Signal(status - signalBase)
	case result.Outcome == report.Refused && channel.IsClosed(j.terminated):
		// The stop reached the launch's helpers too, and so made the launch fail.
		return syscall.SIGTERM
	}
	return 0
}

// receive is called for each signal, one at a time.
func (j *Job) receive(event sigaction.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch sig := event.Signal; {
	case sig == syscall.SIGTERM:
		j.terminate(event)
	case j.control.request(event):
	case j.over && endsJob(sig):
		tick(j.interrupted)
	case j.process != nil:
		forward(j.process, event)
	default:
		j.hold(event)
	}
}

// terminate ends the run. In a service, TERM is passed on instead, since the manager
// decides how long the command may take to stop.
func (j *Job) terminate(event sigaction.Event) {
	switch {
	case !j.inService:
		j.cancel(errTerminated)
	case j.process != nil:
		if !j.over {
			forward(j.process, event)
		}
	default:
		j.hold(event)
	}
	if !channel.IsClosed(j.terminated) {
		close(j.terminated)
	}
}

// hold keeps a signal for the command, which does not run yet.
func (j *Job) hold(event sigaction.Event) {
	j.held = append(j.held, event)
	if endsJob(event.Signal) {
		time.AfterFunc(launchPatience, func() {
			j.mu.Lock()
			defer j.mu.Unlock()
			if j.process == nil {
				j.cancel(nil)
			}
		})
	}
}

// tick wakes whoever waits on a channel that has room for one value.
func tick(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
