package inventory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/control"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/run/step"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// stepOfRun is set in a Run that stands for a step. Only the run's controller holds a
// step's groups and reaper, so every operation is a request to it.
type stepOfRun struct {
	run    Run
	number int
}

// findStep takes a name of the form RUN/N. It reports false for any other.
func findStep(name string, find func(string) (Run, error)) (r Run, isStep bool, err error) {
	cut := strings.LastIndexByte(name, '/')
	number, badNumber := strconv.ParseInt(name[cut+1:], 10, 32)
	if isNumber := badNumber == nil && strings.Trim(name[cut+1:], "0123456789") == ""; cut < 1 || !isNumber || number == 0 {
		return Run{}, false, nil
	}
	// A sandbox sees no run, but may reach the steps that it started.
	run := Run{ID: name[:cut], State: Running, Origin: report.Origin{UID: os.Geteuid()}}
	if !control.InSandboxOf(run.ID) {
		if run, err = find(run.ID); err != nil {
			return Run{}, true, err
		}
	}
	r = Run{ID: run.ID + "/" + strconv.Itoa(int(number)), State: run.State, Origin: run.Origin, step: &stepOfRun{run, int(number)}}
	return r, true, nil
}

// CheckTakesSteps returns nil if r's id leads to its control socket, and otherwise says why
// it takes no steps.
func (r Run) CheckTakesSteps() error {
	if r.step != nil {
		return fault.Invalid(fault.ID, "%s is a step; name its run, %s", r.ID, r.step.run.ID)
	}
	_, err := r.client()
	if err == nil {
		_, err = control.Find(r.ID)
	}
	return err
}

// client reaches r's controller.
func (r Run) client() (*control.Client, error) {
	refusal := func(code report.Code, why string) error {
		return fault.New(code, fault.ID, r.ID+" takes no steps: "+why, "")
	}
	switch {
	case control.InSandboxOf(r.ID):
		client, _, err := control.Connect(r.ID)
		return client, err
	case r.Foreign || r.State == Failed:
		return nil, refusal(report.CodeUnavailable, "it is not a run of cgrun's")
	case r.State == Finished:
		return nil, refusal(report.CodeEnded, "it has ended")
	case r.State == Abandoned:
		return nil, refusal(report.CodeEnded, "it was abandoned")
	}
	client, err := control.FindOf(r.UID, r.ID)
	switch {
	case err == nil:
		return client, nil
	case r.State == Stopping || r.dir != "" && r.gone():
		return nil, refusal(report.CodeEnded, "it is ending")
	}
	return nil, refusal(report.CodeUnavailable, "it was started by a version of cgrun that had none, or its control socket is out of reach")
}

// ask sends a request about the step to its run's controller.
func (s *stepOfRun) ask(ctx context.Context, request control.Request) (control.Reply, error) {
	client, err := s.run.client()
	if err != nil {
		return control.Reply{}, err
	}
	request.Step = s.number
	return client.Call(ctx, request)
}

// isOver reports whether err says that the step or its run has ended.
func isOver(err error) bool {
	refusal, ok := errors.AsType[*report.Error](err)
	return ok && (refusal.Code == report.CodeEnded || refusal.Code == report.CodeLost)
}

// askForReport is ask, except that the report of a step whose run is over comes from
// the run's record.
func (s *stepOfRun) askForReport(ctx context.Context, request control.Request) (control.Reply, error) {
	reply, err := s.ask(ctx, request)
	if !isOver(err) || control.InSandboxOf(s.run.ID) {
		return reply, err
	}
	record, err := s.run.Wait(ctx)
	if err != nil {
		return reply, err
	}
	if steps := record.Steps; steps != nil {
		if i := slices.IndexFunc(steps.Listed, func(r report.Report) bool { return r.Step == s.number }); i >= 0 {
			return control.Reply{Report: &steps.Listed[i]}, nil
		}
	}
	return reply, fmt.Errorf("run %s has ended, and its record lists no step %d", s.run.ID, s.number)
}

func (s *stepOfRun) wait(ctx context.Context) (*report.Report, error) {
	reply, err := s.askForReport(ctx, control.Request{Wait: true})
	return reply.Report, err
}

func (s *stepOfRun) stop(ctx context.Context, id string, grace time.Duration) (*Evidence, error) {
	reply, err := s.askForReport(ctx, control.Request{Stop: &control.Stop{Grace: &grace}})
	if err != nil {
		return nil, err
	}
	if reply.Report == nil || reply.Report.Cleanup == nil {
		return nil, fmt.Errorf("the controller of %s sent no evidence", id)
	}
	return &Evidence{ID: id, Cgroup: reply.Report.Cleanup.Cgroup, Report: reply.Report}, nil
}

func (s *stepOfRun) send(ctx context.Context, id string, sig syscall.Signal) error {
	if _, err := s.ask(ctx, control.Request{Signal: &control.Signal{Target: step.Everything, Number: sig}}); err != nil || sig != syscall.SIGKILL {
		return s.explain(id, err)
	}
	// A process that forks meanwhile is missed by the signal, and not by the teardown.
	e, err := s.stop(ctx, id, 0)
	if err == nil && !e.Clean() {
		err = fmt.Errorf("%s: its cleanup is %s", id, e.Report.Cleanup.Verdict)
	}
	return err
}

func (s *stepOfRun) freeze(ctx context.Context, id string, frozen bool) error {
	_, err := s.ask(ctx, control.Request{Freeze: &frozen})
	return s.explain(id, err)
}

func (s *stepOfRun) explain(id string, err error) error {
	if isOver(err) {
		return fmt.Errorf("%s: the step has ended", id)
	}
	return err
}

// inspect completes d, which describes the step.
func (s *stepOfRun) inspect(d *Details) error {
	reply, err := s.askForReport(context.Background(), control.Request{Inspect: true})
	if err != nil {
		return err
	}
	if r := reply.Report; r != nil {
		d.State, d.Command, d.Report = Finished, r.Command, r
		d.StartedAt, d.Directory, d.Labels = r.StartedAt, r.Directory, r.Labels
		return nil
	}
	if len(reply.Live) != 1 {
		return fmt.Errorf("the controller of %s did not describe it", d.ID)
	}
	progress := reply.Live[0]
	s.run.User = d.User
	d.Run = s.run.liveStep(progress)
	d.Limits, d.Usage = progress.Report.Limits, progress.Report.Usage
	if timeout := d.Limits.TimeoutSeconds; timeout != nil {
		d.Deadline = d.StartedAt.Add(time.Duration(*timeout * float64(time.Second)))
	}
	c, err := s.run.openBelow(progress.Cgroup)
	if err != nil {
		return nil // The step has no cgroup, or has just ended.
	}
	defer c.Close()
	d.MemoryBytes, d.Tasks = c.CurrentMemory(), c.CurrentPIDs()
	return d.readProcesses(c)
}

// liveStep describes one of r's steps.
func (r Run) liveStep(p step.Progress) Run {
	s := Run{
		ID: r.ID + "/" + strconv.Itoa(p.Report.Step), State: Running, Detached: p.Detached, Command: p.Report.Command,
		Origin: p.Report.Origin, User: r.User, Cgroup: p.Cgroup, CPUSeconds: p.Report.Usage.CPUSeconds, step: &stepOfRun{r, p.Report.Step},
	}
	switch s.UID, s.note.Leader = r.UID, p.Leader; {
	case p.Stopping:
		s.State = Stopping
	case p.Frozen:
		s.State = Frozen
	}
	return s
}

// LiveSteps returns the steps that r has now, in order. It returns none if r's controller
// cannot be asked, or has not answered within a second.
func (r Run) LiveSteps() (steps []Run) {
	client, err := r.client()
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	reply, _ := client.Call(ctx, control.Request{Inspect: true})
	for _, progress := range reply.Live {
		steps = append(steps, r.liveStep(progress))
	}
	return steps
}

// openBelow opens the cgroup with that path, which must be in r's scope.
func (r Run) openBelow(path string) (*scope.Cgroup, error) {
	below, inside := strings.CutPrefix(path, r.Cgroup+"/")
	if !inside || r.Cgroup == "" {
		return nil, os.ErrNotExist
	}
	c, err := r.open()
	for name := range strings.SplitSeq(below, "/") {
		if err != nil {
			break
		}
		parent := c
		c, err = parent.Child(name)
		_ = parent.Close()
	}
	return c, err
}

// stopThroughSocket ends a run that has no cgroup, and so nothing else to be reached by.
func (r Run) stopThroughSocket(ctx context.Context) (*Evidence, error) {
	client, err := r.client()
	if err != nil {
		return nil, fmt.Errorf("%s has no cgroup and no control socket to act on; to stop it, send TERM to the process that started it", r.ID)
	}
	waiting, cancel := context.WithTimeout(ctx, r.Grace()+2*killWait)
	defer cancel()
	verdict, unheard := client.Stop(waiting)
	e, err := r.finishEnded(ctx)
	if errors.Is(err, ErrEnded) && verdict != "" {
		// The run keeps no record, and its controller has finished.
		e, err = r.newEvidence(), nil
	}
	if err != nil {
		return nil, errors.Join(err, unheard)
	}
	if e.Cgroup.State = report.Waived; e.Report == nil && verdict != report.Clean {
		e.Cgroup.State = report.Unknown
		e.warn(cmp.Or(unheard, fmt.Errorf("the run's verdict is %q", verdict)))
	}
	return e, nil
}
