package step

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/cgrun/cgrun/internal/channel"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/linux/environ"
	"github.com/cgrun/cgrun/internal/linux/proc"
	"github.com/cgrun/cgrun/internal/run/spawner"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// StartTime bounds the wait for a spawner, which may have many steps to fork first.
const StartTime = 20 * time.Second

// Prepare returns a step whose command waits at its gate, owned and in its cgroup, with
// every limit read back. Run must follow. After an error nothing has run and nothing is
// left. The files stay the caller's to close.
func (t *Table) Prepare(spec Spec, files []*os.File, caller Caller) (*Step, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	descriptors, terminal, err := spec.sortFiles(files, t.run.Sandboxed)
	if err != nil {
		return nil, err
	}
	s := &Step{table: t, tornDown: make(chan struct{}), finished: make(chan struct{})}
	if t.run.Conceal != nil && !caller.Inside {
		if args := t.run.Conceal(spec.Args); !slices.Equal(args, spec.Args) {
			spec.Args, s.concealed = args, args
		}
	}
	s.spec = spec
	s.owner.AllowUnsupported = t.run.AllowNoGroups
	s.stopping, s.stop = context.WithCancelCause(context.Background())
	s.graceLeft, s.endGrace = context.WithCancel(context.Background())
	if err := t.add(s, caller); err != nil {
		return nil, err
	}
	if err := s.prepare(pidfdgroup.Command{Args: spec.Args, Env: s.env(), Dir: s.dir(), Files: descriptors, Terminal: terminal}); err != nil {
		s.abandon()
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.owned, s.leader, s.spec.Args, s.spec.Env = true, s.group.PID, nil, nil
	if s.cgroup != nil && !s.spec.Limits.IsZero() {
		s.report.Limits = s.cgroup.Limits()
		s.spec.Time.Into(&s.report.Limits)
	}
	return s, nil
}

func (s *Step) env() []string {
	run := &s.table.run
	base := run.Env
	if s.spec.OnlyEnv {
		base = nil
	}
	env := environ.Set(base, s.spec.Env...)
	if run.Confine != nil && !s.caller.Inside && (s.spec.OnlyEnv || len(s.spec.Env) > 0) {
		env = run.Confine(env)
	}
	return environ.Set(env, "CGRUN_ID="+run.ID, "CGRUN_STEP="+strconv.Itoa(s.number))
}

func (s *Step) dir() string {
	if s.spec.Dir == "" {
		return s.table.run.Dir
	}
	if filepath.IsAbs(s.spec.Dir) {
		return s.spec.Dir
	}
	// Join would resolve ".." by the text, where the kernel goes by the links.
	return s.table.run.Dir + "/" + s.spec.Dir
}

func (s *Step) prepare(command pidfdgroup.Command) (err error) {
	if err := s.createCgroup(); err != nil {
		return err
	}
	if s.output, err = s.openOutput(command.Files); err != nil {
		return err
	}
	defer s.output.handedOver()
	run := &s.table.run
	if s.cgroup != nil {
		command.Cgroup = s.cgroup.Command.Dir()
		if run.UID != os.Geteuid() {
			revoke, err := run.Scope.Admit(s.cgroup.Command, run.UID, run.Sandboxed)
			if err != nil {
				return err
			}
			defer revoke()
		}
	}
	if err = s.fork(command, false); errors.Is(err, pidfdgroup.ErrMustMigrate) && s.cgroup != nil {
		err = s.fork(command, true)
	}
	if err != nil {
		return err
	}
	return s.confirmProcesses()
}

func (s *Step) createCgroup() (err error) {
	run := &s.table.run
	if run.Scope == nil {
		if !s.spec.Limits.IsZero() || s.spec.Time.CPUTime > 0 {
			return fault.New(report.CodeCannotEnforce, fault.Resources, "cannot limit a step: its run has no cgroup", "")
		}
		return nil
	}
	var parent *scope.Step
	if s.parent != nil {
		// The parent keeps its cgroups open until its children are torn down.
		parent = s.parent.cgroup
	}
	if s.cgroup, err = run.Scope.NewStep(s.number, parent, s.spec.Limits); err != nil {
		return err
	}
	if frozen, _ := s.cgroup.Frozen(); frozen {
		return fault.New(report.CodeUnavailable, fault.None, "run "+run.ID+", or the step that this one is in, is frozen", "thaw it first")
	}
	return nil
}

// fork has the spawner start the subreaper and the gate, and owns them.
func (s *Step) fork(command pidfdgroup.Command, migrate bool) error {
	subreaper, socket, err := pidfdgroup.NewSubreaper()
	if err != nil {
		return err
	}
	err = spawner.Send(s.spawner, socket, command, migrate)
	_ = socket.Close()
	if err != nil {
		err = fault.Tag(report.CodeEnded, fault.None, fmt.Errorf("the run takes no more steps: %w", err))
	} else {
		ctx, cancel := context.WithTimeout(s.graceLeft, StartTime)
		defer cancel()
		s.group, err = s.owner.Accept(ctx, subreaper)
	}
	if err != nil {
		_ = subreaper.Close()
		return err
	}
	s.subreaper = subreaper
	return nil
}

// confirmProcesses checks that the gate and the subreaper are the run's. The spawner may be
// another user's, or in a sandbox, and must not choose whom this process signals.
func (s *Step) confirmProcesses() error {
	run := &s.table.run
	if uid, err := proc.UID(s.group.Parent); err != nil || uid != run.UID || s.group.UID != run.UID {
		return fmt.Errorf("the gate %d or its subreaper does not run as user %d", s.group.PID, run.UID)
	}
	if s.cgroup == nil {
		return nil
	}
	members, err := s.cgroup.Command.PIDs()
	if err == nil && !slices.Contains(members, s.group.PID) {
		err = fmt.Errorf("the gate %d is not in the cgroup %s", s.group.PID, s.cgroup.Path())
	}
	if err == nil && s.spec.Time.CPUTime > 0 {
		_, err = s.cgroup.CPUTime()
		err = fault.Tag(report.CodeCannotEnforce, fault.CPUTime, err)
	}
	return err
}

// abandon clears away a step in which nothing has run.
func (s *Step) abandon() {
	s.output.close()
	_ = s.owner.Close()
	if s.cgroup != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = s.cgroup.Kill()
		_ = s.cgroup.WaitEmpty(ctx)
		_ = s.cgroup.Remove()
	}
	s.closeHandles()
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.tornDown)
	if !channel.IsClosed(s.finished) {
		s.table.remove(s, nil)
		close(s.finished)
	}
}

func (s *Step) closeHandles() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.owned = false
	s.stopGraceTimer()
	s.stop(nil)
	s.endGrace()
	_ = s.owner.Close()
	if s.subreaper != nil {
		_ = s.subreaper.Close()
	}
	if s.cgroup != nil {
		_ = s.cgroup.Close()
	}
}
