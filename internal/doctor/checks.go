package doctor

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"syscall"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/inventory"
	"github.com/cgrun/cgrun/internal/manager"
	"github.com/cgrun/cgrun/pkg/bwrap"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
	"github.com/cgrun/cgrun/pkg/scope"
)

const needsScope = "it needs a scope"

func hierarchy() Check {
	top, err := scope.Hierarchy()
	if err != nil {
		return missing(err).withCommands(mountCommands()...)
	}
	defer top.Close()
	return ok("mounted at " + top.Dir().Name())
}

func (e *exam) manager(ctx context.Context) Check {
	if !manager.IsInit() {
		return skipped("systemd is not the init, so cgrun makes the cgroups itself")
	}
	spec := e.trial()
	spec.Scope.Backend, spec.Scope.Parent = scope.Systemd, ""
	r, err := try(ctx, spec)
	switch {
	case err != nil:
		return missing(err).withCommands(e.scopeCommands(err.Error())...)
	case r.Cleanup.Cgroup.Backend != string(scope.Systemd):
		return skipped("a run inside another run has no unit")
	case e.userManager():
		return ok("your user manager started a scope")
	}
	return ok("the system manager started a scope")
}

func (e *exam) userManager() bool {
	return e.placement.Manager == scope.User || e.placement.Manager == "" && os.Geteuid() != 0
}

func (e *exam) scope(ctx context.Context) Check {
	r, err := try(ctx, e.trial())
	if err != nil {
		return missing(err).withCommands(e.scopeCommands(err.Error())...)
	}
	e.scoped = true
	return ok("made and removed by the " + r.Cleanup.Cgroup.Backend + " back end")
}

// kill writes cgroup.kill in a run of its own: a cgroup that was killed is unfit
// for further use on some kernels.
func (e *exam) kill(ctx context.Context) Check {
	if !e.scoped {
		return skipped(needsScope)
	}
	spec := e.trial()
	spec.Args = []string{"sleep", "60"}
	p, err := runner.Start(ctx, spec)
	if err != nil {
		return skipped("it needs sleep(1): " + err.Error())
	}
	run, err := inventory.Inventory{}.Find(p.ID())
	if err == nil {
		err = run.Send(ctx, syscall.SIGKILL)
	}
	if err != nil {
		p.Stop()
	}
	if result := p.Wait(); err == nil && result.Signal != "SIGKILL" {
		err = fmt.Errorf("the command was not killed: %w", result.Err())
	}
	if err != nil {
		return missing(&report.Error{Cause: err.Error(), Remedy: "use Linux 5.14 or later, with cgroup2 mounted read-write"})
	}
	return ok("killed a run")
}

func (e *exam) groups(ctx context.Context) Check {
	spec := e.trial()
	spec.AllowMissing = runner.Layers{Cgroup: true}
	if !e.scoped {
		spec.Scope = scope.Options{}
	}
	_, err := try(ctx, spec)
	switch {
	case err != nil && e.groupsWaived:
		return Check{Status: Missing, Detail: missing(err).Detail + "; your configuration waives it"}
	case err != nil && kernelIsOld():
		return missing(err).withCommands("cgrun doctor --fix")
	case err != nil:
		return missing(err)
	}
	return ok("probed a process group through its leader's pidfd")
}

// controller sets a limit that is too loose to matter. The runner reads every
// limit back.
func (e *exam) controller(ctx context.Context, name string) Check {
	if !e.scoped {
		return skipped(needsScope)
	}
	spec := e.trial()
	var err error
	switch limits := &spec.Scope.Limits; name {
	case "cpu":
		err = limits.Set("cpus", "1")
	case "cpuset":
		err = limits.Set("cpuset", strconv.Itoa(ownProcessor()))
	case "io":
		limits.Resources = specs.LinuxResources{Unified: map[string]string{"io.weight": "100"}}
	case "memory":
		limits.Resources.Memory = &specs.LinuxMemory{Limit: new(int64(1 << 30))}
	case "pids":
		err = limits.Set("pids", "100")
	}
	if err == nil {
		_, err = try(ctx, spec)
	}
	if err != nil {
		return missing(err).withCommands(e.controllerCommands(name)...)
	}
	return ok("set a limit and read it back")
}

// ownProcessor returns a processor that this process may run on.
func ownProcessor() int {
	var allowed unix.CPUSet
	_ = unix.SchedGetaffinity(0, &allowed) // If it fails, processor 0 is as good a guess as any.
	cpu := 0
	for allowed.Count() > 0 && !allowed.IsSet(cpu) {
		cpu++
	}
	return cpu
}

// lingering reads logind's file, because only logging out would really try it.
func (e *exam) lingering() Check {
	if !manager.IsInit() || !e.userManager() {
		return skipped("it matters only to a user manager")
	}
	if !manager.Lingers(os.Geteuid()) {
		return missing(&report.Error{
			Cause:  "your user manager stops at your last logout, and detached runs with it",
			Remedy: lingerCommand(),
		}).withCommands(lingerCommand())
	}
	return ok("detached runs outlive your last logout")
}

// sandboxTrial has the default policy, with a throwaway directory in place of a project.
func (e *exam) sandboxTrial() runner.Spec {
	spec := e.trial()
	spec.Sandbox, spec.Dir = &bwrap.Policy{Tmpfs: []string{"/tmp"}}, "/tmp"
	if !e.scoped {
		spec.Scope, spec.AllowMissing.Cgroup = scope.Options{}, true
	}
	return spec
}

func (e *exam) sandbox(ctx context.Context) Check {
	r, err := try(ctx, e.sandboxTrial())
	if err != nil {
		return missing(err).withCommands(sandboxCommands(err.Error())...)
	}
	e.sandboxed = true
	return ok("ran under " + r.Sandbox.BwrapPath + " " + r.Sandbox.BwrapVersion)
}

// gateway has rules of both kinds that the kernel must divert, and makes no connection.
func (e *exam) gateway(ctx context.Context) Check {
	if !e.sandboxed {
		return skipped("it needs a sandbox")
	}
	spec := e.sandboxTrial()
	spec.Sandbox.AllowHosts = []string{"example.invalid", "127.0.0.1:1"}
	r, err := try(ctx, spec)
	if err != nil {
		return missing(err)
	}
	if why := r.Sandbox.Network.ProxyOnly; why != "" {
		const load = "sudo modprobe -a nf_tables nft_tproxy nft_socket"
		return missing(&report.Error{Cause: "only programs that honour the proxy variables can connect: " + why, Remedy: load}).withCommands(load)
	}
	return ok("any TCP program can reach the allowed hosts")
}
