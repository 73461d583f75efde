package supervisor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/internal/linux/proc"
	"github.com/cgrun/cgrun/internal/linux/reexec"
	"github.com/cgrun/cgrun/internal/linux/threads"
	"github.com/cgrun/cgrun/internal/run/hostcheck"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/state/scratch"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/reap"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// prepare leaves every command owned and waiting at its gate.
func (s *supervisor) prepare() error {
	for _, step := range []func() error{s.reserveThreads, s.place, s.makeScratch, s.startGates, s.confirmCgroup, s.sendPidfds, s.dropPrivileges} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// place puts this process in the run's scope.
func (s *supervisor) place() (err error) {
	if err := proc.Check(); err != nil {
		return fault.New(report.CodeUnavailable, fault.None, err.Error(), "mount this PID namespace's own /proc")
	}
	var placed protocol.Placed
	var files []*os.File
	switch {
	case s.plan.Scope != nil:
		err = s.importScope(s.plan.Scope)
	case s.plan.Enrol != nil:
		ctx, cancel := context.WithTimeout(context.Background(), s.plan.LaunchTimeout)
		defer cancel()
		s.scope, err = s.plan.Enrol.Enrol(ctx)
		if err == nil {
			placed.Scope = new(scope.Handover)
			*placed.Scope, files = s.scope.Export()
		} else if s.plan.AllowNoCgroup && errors.Is(err, scope.ErrUnavailable) {
			err = nil
		}
	}
	if err != nil {
		return err
	}
	return s.tell(protocol.Event{Placed: &placed}, files...)
}

func (s *supervisor) importScope(sent *protocol.Scope) (err error) {
	files := make([]*os.File, len(sent.Files))
	for i, ref := range sent.Files {
		files[i] = s.files.Take(ref)
	}
	if s.scope, err = scope.Import(sent.Handover, files); err == nil && sent.Enter {
		err = s.scope.Supervisor.Enter()
	}
	return err
}

// makeScratch is the supervisor's job so that, from the moment the directory
// exists, two processes know of it.
func (s *supervisor) makeScratch() (err error) {
	if s.destination.Scratch == "" {
		return nil
	}
	uid, gid := -1, -1
	if user := s.plan.Credential; user != nil {
		uid, gid = user.UID, user.GID
	}
	if s.scratch, err = scratch.Make(s.destination.Scratch, uid, gid); err != nil {
		return fault.New(report.CodeUnavailable, fault.Scratch, "cannot make the scratch directory: "+err.Error(), "set TMPDIR to a writable directory")
	}
	return nil
}

// startGates forks every command, and leaves it waiting.
func (s *supervisor) startGates() (err error) {
	s.owner.AllowUnsupported = s.plan.AllowNoGroups
	s.tree.Owner, s.tree.Changed = &s.owner, s.changed
	if s.scope != nil {
		s.tree.Cgroup = s.scope.Payload
	}
	if s.reaper, err = reap.Start(); err != nil {
		return err
	}
	s.tree.Reaper = s.reaper
	if s.source, err = s.plan.Inherited.Prepare(); err != nil {
		return err
	}
	commands := make([]pidfdgroup.Command, len(s.plan.Commands))
	for i, planned := range s.plan.Commands {
		commands[i] = s.command(planned)
		// A reader must see end of file as soon as the command closes a pipe.
		defer closeFiles(commands[i])
	}
	commands[0].NoExec = s.plan.Open
	s.launcher = &direct{supervisor: s}
	if s.plan.Sandbox != nil {
		s.launcher = newSandbox(s)
	}
	s.tree.Collect = s.launcher.collect
	if commands[0].Terminal != nil {
		s.tree.CountHangUps(s.reaper)
	}
	if err := s.asParent(func() { err = s.launcher.start(commands) }); err != nil {
		return err
	}
	if errors.Is(err, pidfdgroup.ErrUnsupported) {
		return hostcheck.GroupsMissing(err)
	}
	return err
}

// asParent calls fork on a thread that has all that the commands are to inherit.
func (s *supervisor) asParent(fork func()) error {
	return s.source.Fork(func() { reexec.WithTimerSlack(s.plan.TimerSlack, fork) })
}

func (s *supervisor) command(planned protocol.Command) pidfdgroup.Command {
	command := pidfdgroup.Command{
		Args: planned.Args, Env: planned.Env, PIDVariables: planned.PIDVariables, Dir: planned.Dir,
		Files: map[int]*os.File{}, Terminal: s.files.Take(planned.Terminal), JobControl: true,
		Credential: s.plan.Credential, Nice: s.plan.Nice, Signals: s.plan.Signals, ExtraGateTime: s.plan.SidecarWait,
		Rlimits: map[int]unix.Rlimit{unix.RLIMIT_NOFILE: s.fileLimit},
	}
	maps.Copy(command.Rlimits, s.source.Rlimits)
	for fd, ref := range planned.Files {
		command.Files[fd] = s.files.Take(ref)
	}
	if s.scope != nil && s.scope.InvocationID != "" {
		const name = "INVOCATION_ID="
		command.Env = slices.DeleteFunc(command.Env, func(entry string) bool { return strings.HasPrefix(entry, name) })
		command.Env = append(command.Env, name+s.scope.InvocationID)
	}
	return command
}

func closeFiles(command pidfdgroup.Command) {
	fdpass.CloseAll(append(slices.Collect(maps.Values(command.Files)), command.Terminal))
}

// directoryOf accepts nil.
func directoryOf(cgroup *scope.Cgroup) *os.File {
	if cgroup == nil {
		return nil
	}
	return cgroup.Dir()
}

// newLeaf makes the cgroup of command i. It returns nil if the layer is waived.
func (s *supervisor) newLeaf(i int) (*scope.Cgroup, error) {
	if s.scope == nil {
		return nil, nil
	}
	name := "main"
	if i > 0 {
		name = fmt.Sprintf("sidecar-%d", i)
	}
	leaf, err := s.scope.NewLeaf(name)
	if err != nil {
		return nil, err
	}
	s.leaves = append(s.leaves, leaf)
	return leaf, nil
}

// confirmCgroup checks that every gate is in the payload, under the limits asked for.
func (s *supervisor) confirmCgroup() error {
	if s.scope == nil {
		if s.plan.Time.CPUTime > 0 {
			return fault.New(report.CodeCannotEnforce, fault.CPUTime, fmt.Sprintf("cannot enforce %s without the cgroup layer", fault.CPUTime), "")
		}
		return nil
	}
	members, err := s.scope.Payload.PIDs()
	if err != nil {
		return err
	}
	for _, group := range slices.Concat(s.tree.Groups, s.tree.Carriers) {
		if !slices.Contains(members, group.PID) {
			return fmt.Errorf("the gate %d is not in the cgroup %s", group.PID, s.scope.Payload.Path())
		}
	}
	if s.plan.Time.CPUTime > 0 {
		if _, err := s.scope.Payload.CPUTime(); err != nil {
			return fault.Tag(report.CodeCannotEnforce, fault.CPUTime, fmt.Errorf("cannot enforce %s: %w", fault.CPUTime, err))
		}
	}
	return s.scope.Verify()
}

// reserveThreads makes every thread that this process will need, in case the command uses
// up a limit on processes that they share. Go dies if it cannot make one, and at this
// point that is still a refusal.
func (s *supervisor) reserveThreads() error {
	// This goroutine, the poller, listen, the forking of steps, and the reading of
	// leftovers' command lines.
	needed := 5
	if s.plan.Time.CPUTime > 0 {
		needed++
	}
	if s.plan.Sandbox != nil {
		needed++
	}
	threads.Reserve(needed)
	return nil
}

// sendPidfds gives the controller its own pidfds. With another user, that must be
// done while this process is root's.
func (s *supervisor) sendPidfds() error {
	s.ready.Groups = slices.Concat(s.tree.Groups, s.tree.Carriers)
	if s.scope != nil {
		if ceilings := s.scope.Payload.Limits(); ceilings != (report.Limits{}) {
			s.ready.Ceilings = &ceilings
		}
		s.ready.Warnings = s.scope.Warnings()
	}
	var files []*os.File
	defer func() { fdpass.CloseAll(files) }()
	for _, group := range s.ready.Groups {
		file, err := s.owner.Export(group)
		if err != nil {
			return err
		}
		files = append(files, file)
	}
	return s.tell(protocol.Event{Ready: &s.ready}, files...)
}

// dropPrivileges makes this process the command's user, whose processes must
// not be able to trace it or reach its descriptors.
func (s *supervisor) dropPrivileges() error {
	user := s.plan.Credential
	if user == nil {
		return nil
	}
	undumpable := func() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }
	// A change of user resets the flag to fs.suid_dumpable.
	err := errors.Join(
		undumpable(),
		syscall.Setgroups(user.Groups),
		syscall.Setresgid(user.GID, user.GID, user.GID),
		syscall.Setresuid(user.UID, user.UID, user.UID),
		undumpable(),
	)
	if err != nil {
		return fmt.Errorf("the supervisor cannot become user %d: %w", user.UID, err)
	}
	return nil
}
