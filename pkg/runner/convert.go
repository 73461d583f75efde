package runner

import (
	"cmp"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/linux/account"
	"github.com/cgrun/cgrun/internal/linux/inherit"
	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/internal/run/controller"
	"github.com/cgrun/cgrun/internal/run/stdio"
)

// forController returns the controller's own copy of s, with the defaults filled in.
func (s *Spec) forController() *controller.Spec {
	spec := &controller.Spec{
		ID: s.ID, Time: s.timeLimits(), StopSignal: cmp.Or(s.StopSignal, syscall.SIGTERM), WaitAll: s.WaitAll, FailOnLeak: s.FailOnLeak,
		Scope: s.Scope, AllowNoGroups: s.AllowMissing.Groups, AllowNoCgroup: s.AllowMissing.Cgroup,
		Sandbox: s.Sandbox, User: (*account.User)(s.User), Nice: s.Nice,
		AllowSteps: s.AllowSteps, StepsProgram: s.StepsProgram,
		Inherited: inherit.Settings{Rlimits: s.Rlimits, IOPriority: s.IOPriority, OOMScoreAdjust: s.OOMScoreAdjust},
		Scratch:   s.Scratch, Snapshot: s.Snapshot, Subreaper: s.Subreaper, Sampler: (*controller.Sampler)(s.Sampler),
		Labels: s.Labels, Detached: s.Detached, ReportFile: s.ReportFile, History: s.History, Names: s.FieldNames,
		Streams: stdio.Options{
			Capture: s.Capture, StopOnOverflow: s.StopOnOverflow, Strict: s.Strict,
			Terminal: stdio.TerminalMode(s.Terminal), Log: s.Log, OnActivity: s.OnActivity,
		},
	}
	if spec.ID == "" {
		spec.ID = NewID()
	}
	if onChunk := s.OnChunk; onChunk != nil {
		spec.Streams.OnChunk = func(chunk stdio.Chunk) { onChunk(Chunk(chunk)) }
	}
	for _, command := range append([]Command{s.Command}, s.Sidecars...) {
		spec.Commands = append(spec.Commands, controller.Command{Args: command.Args, Env: command.Env, Dir: command.Dir, Files: command.Files})
		spec.Streams.Commands = append(spec.Streams.Commands, stdio.Streams(command.Streams))
	}
	for _, sidecar := range s.NamedSidecars {
		spec.NamedSidecars = append(spec.NamedSidecars, sidecar.forController())
	}
	return spec
}

// timeLimits caps every duration, so that their sums cannot overflow.
func (s *Spec) timeLimits() budget.Limits {
	limit := func(d time.Duration) time.Duration { return min(d, units.Forever) }
	wait := func(d, byDefault time.Duration) time.Duration { return limit(max(cmp.Or(d, byDefault), 0)) }
	return budget.Limits{
		Timeout: limit(s.Timeout), IdleTimeout: limit(s.IdleTimeout), CPUTime: limit(s.CPUTime), OuterTimeout: limit(s.OuterTimeout),
		ExitGrace: wait(s.ExitGrace, DefaultExitGrace), Grace: wait(s.Grace, DefaultGrace), KillWait: wait(s.KillWait, DefaultKillWait),
		GraceChosen: s.Grace != 0,
	}
}
