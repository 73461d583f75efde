package controller

import (
	"bytes"
	"cmp"
	"encoding/json"
	"os"
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/linux/account"
	"github.com/cgrun/cgrun/internal/linux/environ"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/sandbox"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

const secretInArguments = "the real value of a secret was in the command's arguments, where other processes of this machine could see it; the command got the stand-in"

// sandboxSide is the controller's side of a run's sandbox. Its methods accept nil, for
// a run that has none.
type sandboxSide struct {
	outside *sandbox.Sandbox
	// gatewaySocket is the init's end of its socket to the gateway. It is nil if the
	// sandbox has no network rules.
	gatewaySocket *os.File
	finished      bool
}

// openFile is os.OpenFile, except that it follows no symbolic link that an earlier
// command in the same sandbox could have made.
func (s *Spec) openFile(path string, flags int, mode os.FileMode) (*os.File, error) {
	if s.opener != nil {
		return s.opener(path, flags, mode)
	}
	if s.Sandbox == nil {
		return os.OpenFile(path, flags, mode)
	}
	return sandbox.OpenFile(sandbox.Policy(*s.Sandbox), s.main().Dir, path, flags, mode)
}

// concealSecrets puts a stand-in wherever the caller has written a secret's real value into
// a command's arguments, and reports whether there was one.
func (s *Spec) concealSecrets() (found bool) {
	if s.Sandbox == nil {
		return false
	}
	// If a secret is refused, the others must still stay out of the refusal's record.
	secrets, _ := sandbox.Policy(*s.Sandbox).FindSecrets(s.main().Env)
	conceal := func(args *[]string) {
		concealed := secrets.Conceal(*args)
		found, *args = found || !slices.Equal(concealed, *args), concealed
	}
	for i := range s.Commands {
		conceal(&s.Commands[i].Args)
	}
	for i := range s.NamedSidecars {
		conceal(&s.NamedSidecars[i].Args)
	}
	return found
}

// placeBeforeSandbox says where the scope of a sandboxed run will go. A bundle may still add
// limits, but it does not move the scope. The result is zero if there is no sandbox, or if
// the scope is refused, which the real placement reports.
func (s *Spec) placeBeforeSandbox() (placement scope.Placement) {
	if s.Sandbox != nil {
		o := s.Scope
		placement, _ = scope.Place(scope.Options{Backend: o.Backend, Manager: o.Manager, Parent: o.Parent, InService: o.InService, Limits: o.Limits})
	}
	return placement
}

// prepareSandbox plans the sandbox, puts what it decided into spec, and sets r.Sandbox.
// The scratch directory does not exist yet.
func prepareSandbox(spec *Spec, scratch string, showCgroup bool, r *report.Report) (*sandboxSide, error) {
	if err := cmp.Or(spec.User.Validate(), spec.User.CheckPermitted()); err != nil {
		return nil, err
	}
	main := spec.main()
	request := sandbox.Request{Args: main.Args, NoCommand: spec.Open, Env: main.Env, Dir: main.Dir, User: spec.credential(), Scratch: scratch, ShowCgroup: showCgroup, Names: spec.Names}
	request.AllowSteps, request.StepsProgram = spec.AllowSteps, spec.StepsProgram
	if spec.User != nil {
		request.Home = spec.User.Home
	}
	if main.Env == nil && spec.Sandbox.Bundle == "" {
		var err error
		if request.Env, err = environ.Build(os.Environ(), sandbox.HarmlessVariables(), spec.User.Environ()); err != nil {
			return nil, err
		}
	}
	for _, sidecar := range spec.sidecars() {
		if len(sidecar.Args) > 0 {
			request.Others = append(request.Others, sidecar.Args[0])
		}
	}
	for _, sidecar := range spec.NamedSidecars {
		request.Others = append(request.Others, sidecar.Programs()...)
	}
	outside, err := sandbox.Prepare(sandbox.Policy(*spec.Sandbox), request)
	if err != nil {
		return nil, err
	}
	r.Sandbox = outside.Report()
	return &sandboxSide{outside: outside}, spec.adoptSandbox(outside)
}

// adoptSandbox takes over the command, the environment, the user and the limits that the
// sandbox's policy or bundle has decided on.
func (s *Spec) adoptSandbox(outside *sandbox.Sandbox) (err error) {
	s.main().Args, s.main().Env, s.main().Dir = outside.Args, outside.Env, outside.Dir
	for i, sidecar := range s.sidecars() {
		s.sidecars()[i].Env = outside.Environ(sidecar.Env)
	}
	if user := outside.User; user != nil && s.User == nil {
		s.User = &account.User{UID: user.UID, GID: user.GID, Groups: user.Groups}
	}
	if outside.Resources != nil {
		s.Scope.Limits, err = overrideBundleLimits(*outside.Resources, s.Scope.Limits)
	}
	return fault.Tag(report.CodeInvalid, fault.Bundle, err)
}

// overrideBundleLimits puts the caller's own limits on top of a bundle's. A document can set one
// limit by a typed field or in Unified, so the two are compared as cgroup files.
func overrideBundleLimits(bundle specs.LinuxResources, own scope.Limits) (scope.Limits, error) {
	// Some fields mean nothing without a partner, which the bundle may supply.
	if memory := own.Resources.Memory; memory != nil && memory.Swap != nil && memory.Limit == nil && bundle.Memory != nil {
		own.Resources.Memory = new(*memory)
		own.Resources.Memory.Limit = bundle.Memory.Limit
	}
	if cpu := own.Resources.CPU; cpu != nil && (cpu.Quota != nil || cpu.Period != nil) && bundle.CPU != nil {
		own.Resources.CPU = new(*cpu)
		own.Resources.CPU.Quota, own.Resources.CPU.Period = cmp.Or(cpu.Quota, bundle.CPU.Quota), cmp.Or(cpu.Period, bundle.CPU.Period)
	}
	document, err := json.Marshal(own.Resources)
	if err != nil {
		return own, err
	}
	merged := own
	merged.Resources = bundle
	if _, inUnified := bundle.Unified["memory.swap.max"]; own.NoSwap && (inUnified || bundle.Memory != nil && bundle.Memory.Swap != nil) {
		err = merged.Set("swap", "0")
	}
	err = cmp.Or(err, merged.ReadResources(bytes.NewReader(document)))
	return merged, err
}

// open is the first step of a sandbox that changes anything on the host.
func (s *sandboxSide) open() (err error) {
	if s != nil {
		s.gatewaySocket, err = s.outside.Open()
	}
	return err
}

func (s *sandboxSide) addTo(plan *protocol.Plan, files *protocol.Files) {
	if s != nil {
		plan.Sandbox = &protocol.Sandbox{Plan: s.outside.Plan(), GatewaySocket: files.Add(s.gatewaySocket)}
	}
}

// goroutines is how many threads to reserve for talking to the gateway.
func (s *sandboxSide) goroutines() int {
	if s == nil || s.gatewaySocket == nil {
		return 0
	}
	return 1
}

// handedOver closes the controller's copy of what the init has received by now.
func (s *sandboxSide) handedOver() {
	if s != nil {
		_ = s.gatewaySocket.Close()
	}
}

// finish closes the sandbox's network, and adds what it did and found to r.
func (s *sandboxSide) finish(r *report.Report) {
	if s != nil {
		var warnings []string
		r.Sandbox, warnings = s.outside.Close()
		if r.ExitCode != nil {
			warnings = append(warnings, s.outside.Hints(*r.ExitCode)...)
		}
		r.Warnings, s.finished = append(r.Warnings, warnings...), true
	}
}

func (s *sandboxSide) close() {
	if s != nil && !s.finished {
		s.handedOver()
		s.outside.Close()
	}
}
