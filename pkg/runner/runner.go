package runner

import (
	"context"

	"github.com/cgrun/cgrun/internal/linux/reexec"
	"github.com/cgrun/cgrun/internal/linux/threads"
	"github.com/cgrun/cgrun/internal/run/controller"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/run/standby"
	"github.com/cgrun/cgrun/internal/run/supervisor"
	"github.com/cgrun/cgrun/pkg/bwrap"
	"github.com/cgrun/cgrun/pkg/scope"
)

// Init must be the first call in main, or in TestMain. If this process was
// started as a run's supervisor or another of its helpers, Init becomes that and
// never returns. Without it, every run is refused.
//
// A helper takes orders only from its own user. It exits at once if the executable
// gained privileges when it was started, by a set-user-ID or set-group-ID bit or by
// file capabilities. A program that keeps running with such a gain cannot start runs.
func Init() {
	threads.GrowStack()
	// This comes first, since a supervisor launches a sandbox only if it has been called.
	bwrap.Init()
	if reexec.Is(protocol.Role) {
		reexec.ExitUnlessOwnCaller(protocol.SocketFD)
		supervisor.Main()
	}
	if reexec.Is(standby.Role) {
		standby.Main()
	}
	controller.AllowRuns()
}

// Run starts a run and waits for it. The Result is never nil, and the error is
// its Err. Cancelling ctx stops the run.
func Run(ctx context.Context, spec Spec) (*Result, error) {
	p, _ := Start(ctx, spec)
	result := p.Wait()
	return result, result.Err()
}

// Start returns once the command runs. Cancelling ctx, then or later, stops it.
//
// The Process is never nil. If the command did not start, the run is over, Wait
// gives its report, and the error is that report's.
func Start(ctx context.Context, spec Spec) (*Process, error) {
	return start(ctx, spec.forController())
}

// Open starts a run that has no command of its own, for [Control.Exec] to start steps in.
// The spec has no Args. Its environment, directory, user, limits and sandbox are those of
// every step. The run lasts until Stop, its Timeout, or its IdleTimeout with no live step.
// Unless the spec says otherwise, an OOM kill ends one step and not the run.
//
// The Process and the error are as from Start. A run that was stopped is OK if it is clean.
func Open(ctx context.Context, spec Spec) (*Process, error) {
	own := spec.forController()
	own.Open = true
	return start(ctx, own)
}

func start(ctx context.Context, spec *controller.Spec) (*Process, error) {
	run, started := controller.Start(ctx, spec)
	return newProcess(run, &Control{client: run.Client()}, started)
}

// Refuse stores and returns the report of a run that the caller will not start.
func Refuse(spec Spec, cause error) *Result {
	return newResult(controller.Refuse(spec.forController(), cause))
}

// Check refuses what Start would refuse before it launches anything, and says
// where the run would be placed: nowhere, if the cgroup layer would be waived.
func Check(spec Spec) (scope.Placement, error) { return controller.Check(spec.forController()) }

// Validate is the part of Check that depends on neither the host nor the main
// command. It touches no file, so it suits settings that are meant for later.
func Validate(spec Spec) error {
	own := spec.forController()
	return own.Names.RenameError(own.Validate())
}
