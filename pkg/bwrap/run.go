package bwrap

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"syscall"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/gateway"
	"github.com/cgrun/cgrun/internal/sandbox"
	"github.com/cgrun/cgrun/internal/sandbox/launch"
	"github.com/cgrun/cgrun/internal/sandbox/pid1"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
)

// killWait bounds the wait for the kernel to empty a sandbox whose init is gone.
const killWait = 5 * time.Second

// Init becomes a sandbox's init or its gateway, and never returns, if this process
// was started as one. A program calls it first in main; runner.Init does.
func Init() {
	pid1.Init()
	gateway.Init()
}

// Command is what to run in a sandbox.
type Command struct {
	// Args is the exact argv. A bundle has its own, which is used if this is empty.
	Args []string
	// Env is the environment, to which a bundle's and the sandbox's own
	// variables are added. Nil is the caller's HarmlessVariables.
	Env []string
	// Dir is the working directory; empty is this process's.
	Dir string
	// A stream that is nil is /dev/null.
	Stdin, Stdout, Stderr *os.File
}

// Result is how a sandboxed command ended.
type Result struct {
	// Status means nothing if Run gave an error.
	Status syscall.WaitStatus
	// Report is what was enforced, and nil if the policy was refused.
	Report *report.Sandbox
	// Warnings are for the user to see, such as of a protected path that changed.
	Warnings []string
}

// Run runs c in a sandbox. When c ends, or ctx does, or the calling process
// dies, all that is left in the sandbox is killed without a grace.
//
// The error is a *report.Error for a refusal, a *pidfdgroup.ExecError for a
// program that cannot be run, and wraps ctx's if that ended the run. The Result
// has the report and the warnings in any case.
func Run(ctx context.Context, policy Policy, c Command) (result Result, err error) {
	// Messages mention the fields of a runner.Spec, which this package's callers do not have.
	names := fault.Names{string(fault.Sandbox): "Policy", string(fault.Dir): "Command.Dir"}
	result, err = runSandbox(ctx, policy, c, names)
	for i, warning := range result.Warnings {
		result.Warnings[i] = names.Rename(warning)
	}
	if refusal, ok := err.(*report.Error); ok { //nolint:errorlint // A refusal stays a bare *report.Error, as documented.
		refusal.Cause, refusal.Remedy = names.Rename(refusal.Cause), names.Rename(refusal.Remedy)
	}
	return result, names.RenameError(err)
}

func runSandbox(ctx context.Context, policy Policy, c Command, names fault.Names) (result Result, err error) {
	box, err := sandbox.Prepare(sandbox.Policy(policy), sandbox.Request{Args: c.Args, Env: c.Env, Dir: c.Dir, Names: names})
	if err != nil {
		return result, err
	}
	if box.Resources != nil && !reflect.DeepEqual(*box.Resources, specs.LinuxResources{}) {
		return result, fault.New(report.CodeCannotEnforce, fault.Bundle, "the bundle's linux.resources need a cgroup", "run it with package runner")
	}
	bridge, err := box.Open()
	if err != nil {
		return result, err
	}
	defer func() {
		if gone := box.StopGateway(sandbox.GatewayWait); gone != nil && gone.State != report.Empty {
			err = errors.Join(err, errors.New("the gateway has not ended"))
		}
		result.Report, result.Warnings = box.Close()
	}()
	if _, err := box.StartGateway(""); err != nil {
		_ = bridge.Close()
		return result, err
	}

	// Nothing is signalled: the init exits when its socket is closed.
	plan := box.Plan()
	plan.Settings.ExitWithLauncher = true
	owner := &pidfdgroup.Owner{AllowUnsupported: true}
	defer owner.Close()
	instance, err := launch.Launch(owner, plan, bridge, pidfdgroup.Command{Credential: box.User})
	_ = bridge.Close()
	if err != nil {
		return result, err
	}
	c.Args, c.Env, c.Dir = box.Args, box.Env, box.Dir
	result.Status, err = c.run(ctx, instance)
	if endErr := closeAndWait(owner, instance); endErr != nil {
		err = errors.Join(err, endErr)
	}
	return result, err
}

func (c Command) run(ctx context.Context, instance *launch.Instance) (syscall.WaitStatus, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return 0, err
	}
	defer null.Close()
	files := map[int]*os.File{0: null, 1: null, 2: null}
	for fd, file := range []*os.File{c.Stdin, c.Stdout, c.Stderr} {
		if file != nil {
			// As with os/exec, a file that Go made non-blocking blocks again.
			file.Fd()
			files[fd] = file
		}
	}
	group, err := instance.Start(ctx, pidfdgroup.Command{Args: c.Args, Env: c.Env, Dir: c.Dir, Files: files})
	if err == nil {
		err = ctx.Err()
	}
	if err != nil {
		return 0, err
	}
	if err := instance.Release(ctx, group); err != nil {
		return 0, err
	}
	for {
		if event, err := instance.Next(ctx); err != nil || !event.Stopped {
			return event.Status, err
		}
	}
}

// closeAndWait returns once the sandbox is empty. bwrap waits for the init, and the
// kernel does not let the init finish exiting until its namespace is empty.
func closeAndWait(owner *pidfdgroup.Owner, instance *launch.Instance) error {
	_ = instance.Close()
	ctx, cancel := context.WithTimeout(context.Background(), killWait)
	defer cancel()
	if err := owner.Wait(ctx, instance.Group()); err != nil {
		return fmt.Errorf("the sandbox is not empty after %v: %w", killWait, err)
	}
	_, _, err := owner.Reap(instance.Group())
	return err
}
