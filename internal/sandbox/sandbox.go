package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/gateway/secret"
	"github.com/cgrun/cgrun/internal/sandbox/castore"
	"github.com/cgrun/cgrun/internal/sandbox/fsuser"
	"github.com/cgrun/cgrun/internal/sandbox/gitguard"
	"github.com/cgrun/cgrun/internal/sandbox/gitreview"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/launch"
	"github.com/cgrun/cgrun/internal/sandbox/network"
	"github.com/cgrun/cgrun/internal/sandbox/oci"
	"github.com/cgrun/cgrun/internal/sandbox/pid1"
	"github.com/cgrun/cgrun/internal/sandbox/view"
	"github.com/cgrun/cgrun/internal/sandbox/watch"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
)

// Request is what a sandbox is for.
type Request struct {
	// Args is the command. A bundle has its own, which is used if this is empty.
	Args []string
	// NoCommand means that the sandbox is only for steps. Args is then empty, even under a bundle.
	NoCommand bool
	// Env is the command's environment, to which a bundle's and the sandbox's
	// own variables are added. Nil is the caller's HarmlessVariables.
	Env []string
	// Dir is the working directory; empty is this process's.
	Dir string
	// Others are further commands that will run in the same sandbox.
	Others []string
	// User, which only root may set, is who the sandbox runs as. Paths are then
	// looked up with that user's rights.
	User *pidfdgroup.Credential
	// Home is what "~" stands for. Empty is the caller's, or else User's.
	Home string
	// Scratch, if set, is a directory to make writable that need not exist
	// before Launch.
	Scratch string
	// ShowCgroup mounts the cgroup that is given to Launch at /sys/fs/cgroup.
	ShowCgroup bool
	// AllowSteps makes room for StepSocket. StepsProgram, if set, is shown as cgrun.
	AllowSteps   bool
	StepsProgram string
	// Names says what the user calls the fields that the gateway's denials mention.
	Names fault.Names
}

// Sandbox is the part of a sandbox that stays outside it: the gateway, the
// published ports, and the state of the protected paths before the run.
type Sandbox struct {
	// Request is the one given to Prepare, completed from the policy and the bundle.
	Request
	// Resources are the limits that a bundle asks for, for the caller to apply.
	Resources *specs.LinuxResources
	// Secrets has the real values, for the caller to conceal in further commands.
	Secrets secret.Config

	policy  Policy
	builder *view.Builder
	guard   *gitguard.Guard
	// gitCopiesInUse keeps gc from removing the copies of git's files. It is nil if there are none.
	gitCopiesInUse *os.File
	// certificates is nil if the sandbox has no network.
	certificates *castore.Store
	// roots are the PEM certificates by which the gateway verifies the hosts of secrets.
	roots []byte
	// bundle is nil unless the policy names one.
	bundle   *oci.Bundle
	bridge   *network.Bridge
	plan     launch.Plan
	record   report.Sandbox
	warnings []string
	opened   bool
}

// Prepare checks a policy against this host, and changes nothing. An error
// wraps a *report.Error.
func Prepare(policy Policy, request Request) (*Sandbox, error) {
	s := &Sandbox{Request: request, policy: policy}
	if err := policy.Validate(); err != nil {
		return nil, err
	}
	if err := s.takeSecrets(); err != nil {
		return nil, err
	}
	bwrap, err := launch.FindBwrap()
	if err != nil {
		return nil, err
	}
	if err := s.completeRequest(bwrap); err != nil {
		return nil, err
	}
	s.bridge, err = network.New(s.policy.forNetwork(), s.Secrets, s.identity().Hostname, s.Names)
	if err != nil {
		return nil, err
	}
	var checks []pid1.MountCheck
	err = fsuser.As(s.User, func() (err error) {
		if err = s.buildView(); err == nil {
			checks, err = mountChecks(s.builder)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	s.Env = s.Environ(s.Env)
	s.record = report.Sandbox{
		BwrapPath: bwrap.Path, BwrapVersion: bwrap.Version,
		Namespaces: launch.Namespaces(s.policy.Network == HostNetwork), Mounts: s.builder.View.Report(), Network: s.bridge.Report(),
	}
	if s.plan, err = launch.NewPlan(bwrap, s.builder.View, s.record.Namespaces, s.identity()); err != nil {
		return nil, err
	}
	s.plan.Settings.MountChecks, s.plan.Settings.Network = checks, s.bridge.Settings()
	s.plan.Git = gitreview.Review{Baseline: s.guard.Baseline(), User: s.User}
	s.plan.Settings.StayWhenEmpty = s.NoCommand
	if s.bundle != nil {
		s.planBundle()
	}
	s.warnings = append(s.warnings, s.builder.Warnings...)
	return s, nil
}

// completeRequest fills in what the request left to the defaults or to a bundle.
func (s *Sandbox) completeRequest(bwrap launch.Bwrap) (err error) {
	if s.Dir, err = absolute(s.Dir); err != nil {
		return err
	}
	if s.Home == "" && s.User == nil {
		s.Home = os.Getenv("HOME")
	}
	if s.policy.Bundle != "" {
		if err := s.readBundle(bwrap); err != nil {
			return err
		}
	} else if s.Env == nil {
		s.Env = harmlessEnvironment()
	}
	if s.NoCommand {
		s.Args = nil
	} else if len(s.Args) == 0 {
		return invalid(fault.Command, "no command", "")
	}
	return nil
}

func absolute(dir string) (string, error) {
	if filepath.IsAbs(dir) {
		return dir, nil
	}
	current, err := os.Getwd()
	if err != nil {
		return "", invalid(fault.Dir, fmt.Sprintf("cannot find the working directory: %v", err), "")
	}
	if dir == "" {
		return current, nil
	}
	return hostfs.Abs(current, dir), nil
}

// Report returns what will be enforced.
func (s *Sandbox) Report() *report.Sandbox { return new(s.record) }

// Open listens on the published ports, and records the state of the
// protected paths. The file is for launch.Launch, after which the caller closes
// it; it is nil if the sandbox needs no gateway. Close must follow, unless Open fails.
func (s *Sandbox) Open() (*os.File, error) {
	err := fsuser.As(s.User, func() error {
		s.plan.Protected = watch.Start(s.builder.Watched)
		return createDirs(s.builder.Missing)
	})
	if err != nil {
		return nil, err
	}
	socket, err := s.bridge.Open()
	if err != nil {
		return nil, err
	}
	if err := s.openGit(); err != nil {
		_ = socket.Close()
		s.StopGateway(0)
		return nil, err
	}
	s.opened = true
	return socket, nil
}

// Plan is for launch.Launch. It is complete once StartGateway has returned.
func (s *Sandbox) Plan() launch.Plan { return s.plan }

// Close ends the gateway and the published ports, once the commands have ended.
// It returns what was enforced, and warnings that the user must see.
func (s *Sandbox) Close() (*report.Sandbox, []string) {
	record := s.record
	if !s.opened {
		return &record, s.warnings
	}
	s.StopGateway(GatewayWait)
	record.Network = s.bridge.Report()
	warnings := s.plan.Finish(&record, false)
	_ = s.gitCopiesInUse.Close()
	return &record, slices.Concat(s.warnings, network.Warnings(record.Network), warnings)
}
