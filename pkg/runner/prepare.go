package runner

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/linux/reexec"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/run/record"
	"github.com/cgrun/cgrun/internal/state/scratch"
	"github.com/cgrun/cgrun/internal/text"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

func newProcess(given *Spec) *Process {
	spec := given.withDefaults()
	p := &Process{
		spec: spec, result: &Result{},
		paused: make(chan struct{}, 1), stopAsked: make(chan struct{}), done: make(chan struct{}),
	}
	p.owner.AllowUnsupported = spec.AllowMissing.Groups
	p.clock.launch = boundIn(launchTimeout, 0).earlier(boundIn(spec.outerTimeout(), spec.Timeout))
	p.clock.outer = boundIn(spec.OuterTimeout, spec.Timeout)
	p.describe()
	return p
}

// describe fills in what the report can say before the run starts.
func (p *Process) describe() {
	spec, r := p.spec, &p.result.Report
	r.Schema, r.ID, r.Command = report.Schema, spec.ID, append([]string{}, spec.Args...)
	if r.StartedAt.IsZero() {
		r.StartedAt = time.Now()
	}
	r.UID, r.Labels = os.Getuid(), spec.Labels
	r.Directory, _ = filepath.Abs(spec.Dir)
	if r.UID == 0 {
		r.SudoUser = os.Getenv("SUDO_USER")
	}
	if spec.User != nil && spec.User.UID != r.UID {
		r.RunAs = new(spec.User.UID)
	}
	r.Limits.TimeoutSeconds, r.Limits.IdleTimeoutSeconds = seconds(spec.Timeout), seconds(spec.IdleTimeout)
	r.Limits.CPUTimeSeconds = seconds(spec.CPUTime)
	r.Sidecars = nil
	for _, sidecar := range spec.Sidecars {
		r.Sidecars = append(r.Sidecars, report.Sidecar{Command: append([]string{}, sidecar.Args...)})
	}
}

func seconds(limit time.Duration) *float64 {
	if limit <= 0 {
		return nil
	}
	return new(limit.Seconds())
}

func (p *Process) openDestination() (err error) {
	p.destination.History = p.spec.History
	if p.spec.ReportFile != "" {
		p.destination.File, err = record.OpenFile(p.spec.ReportFile, p.spec.openFile)
	}
	return err
}

// resolve checks the Spec and decides everything, but starts nothing.
func (p *Process) resolve() (err error) {
	spec := p.spec
	if !initialised.Load() {
		return &report.Error{Cause: "this program cannot act as a supervisor", Remedy: "call runner.Init first in main"}
	}
	if spec.Scratch {
		if p.destination.Scratch, err = scratch.Name(spec.ID, NewID()); err != nil {
			return err
		}
		p.result.Scratch = &report.Scratch{Path: p.destination.Scratch, Kept: true}
	}
	if spec.Sandbox != nil {
		if p.sandbox, err = prepareSandbox(spec, p.destination.Scratch, &p.result.Report); err != nil {
			return err
		}
		// A bundle brings its own command and user.
		p.describe()
	}
	if err := spec.check(); err != nil {
		return err
	}
	spec.completeCommands(p.destination.Scratch)

	placement, err := scope.Place(spec.scopeOptions())
	if err == nil {
		p.placement = &placement
	}
	return p.unlessWaived(err)
}

func (p *Process) unlessWaived(err error) error {
	if p.spec.AllowMissing.Cgroup && errors.Is(err, scope.ErrUnavailable) {
		return nil
	}
	return err
}

func (s *Spec) scopeOptions() scope.Options {
	options := s.Scope
	options.ID = s.ID
	// The description goes to the journal, and arguments may be secret.
	if options.Description == "" {
		options.Description = "cgrun " + text.Line(fmt.Sprintf("%.100s", filepath.Base(s.Args[0])))
	}
	// systemd acts only if both of cgrun's processes are lost. It counts from
	// the start of the scope, which the gate's wait may follow.
	options.StopTimeout = s.Grace + s.KillWait + outerSlack
	if outer := s.outerTimeout(); outer > 0 {
		options.RuntimeMax = outer + pidfdgroup.GateTimeout
	}
	return options
}

// plan is the supervisor's brief. The files remain their owners'.
func (p *Process) plan(enter bool) (*protocol.Plan, protocol.Files, error) {
	spec := p.spec
	soFar, err := json.Marshal(&p.result.Report)
	if err != nil {
		return nil, nil, err
	}
	var files protocol.Files
	plan := &protocol.Plan{
		Report: soFar, Destination: p.destination.Export(&files),
		Credential: spec.User.credential(), Nice: spec.Nice, Signals: pidfdgroup.CurrentSignals(), TimerSlack: reexec.TimerSlack(),
		AllowNoGroups: spec.AllowMissing.Groups, AllowNoCgroup: spec.AllowMissing.Cgroup,
		Timeout: spec.Timeout, CPUTime: spec.CPUTime, WaitAll: spec.WaitAll,
		ExitGrace: spec.ExitGrace, Grace: spec.Grace, KillWait: spec.KillWait,
		StopSignals: []syscall.Signal{spec.StopSignal},
		// The supervisor gives up first, since it knows what it was waiting for.
		LaunchTimeout: time.Until(p.clock.current().force) * 9 / 10,
	}
	if spec.Scope.SendSIGHUP && spec.StopSignal != syscall.SIGHUP {
		plan.StopSignals = append(plan.StopSignals, syscall.SIGHUP)
	}
	for i := range spec.commands() {
		plan.Commands = append(plan.Commands, p.planCommand(i, &files))
	}
	if p.sandbox != nil {
		plan.Sandbox = p.sandbox.plan(&files)
	}
	if p.scope == nil {
		plan.Enrol = p.placement
		return plan, files, nil
	}
	handover, scopeFiles := p.scope.Export()
	plan.Scope = &protocol.Scope{Handover: handover, Enter: enter}
	for _, file := range scopeFiles {
		plan.Scope.Files = append(plan.Scope.Files, files.Add(file))
	}
	return plan, files, nil
}

func (p *Process) planCommand(i int, files *protocol.Files) protocol.Command {
	command := p.spec.commands()[i]
	stdio, terminal := p.streams.files(i)
	planned := protocol.Command{
		Args: command.Args, Env: command.Env, Dir: command.Dir,
		Files: map[int]protocol.File{}, Terminal: files.Add(terminal),
	}
	add := func(fd int, file *os.File) {
		// As with os/exec, a file that Go made non-blocking is made blocking
		// again; one that was inherited keeps its flags.
		file.Fd()
		planned.Files[fd] = files.Add(file)
	}
	for fd, file := range stdio {
		add(fd, file)
	}
	for fd, file := range command.Files {
		add(fd, file)
	}
	return planned
}
