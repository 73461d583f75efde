package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
)

// Request is what a sandbox is for.
type Request struct {
	// Args is the command. A bundle has its own, which is used if this is empty.
	Args []string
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
}

// Sandbox is the part of a sandbox that stays outside it: the proxy, the
// published ports, and the memory of how the protected paths were.
type Sandbox struct {
	// Request is as the policy completed it.
	Request
	// Resources are the limits that a bundle asks for, for the caller to apply.
	Resources *specs.LinuxResources

	layout    *layout
	bundle    *bundle
	container container
	landmarks []landmark
	doorway   *doorway
	bwrap     string
	filter    string
	record    report.Sandbox

	// before is nil until Open has succeeded.
	before snapshot
}

// Prepare checks a policy against this host, and changes nothing. An error
// wraps a *report.Error.
func Prepare(policy Policy, request Request) (*Sandbox, error) {
	s := &Sandbox{Request: request}
	if err := policy.check(); err != nil {
		return nil, err
	}
	var err error
	if s.bwrap, err = findBwrap(); err != nil {
		return nil, err
	}
	if s.filter, err = compiledFilter(); err != nil {
		return nil, refuse(err.Error(), "")
	}
	if s.Dir, err = absolute(s.Dir); err != nil {
		return nil, err
	}
	if s.Home == "" && s.User == nil {
		s.Home = os.Getenv("HOME")
	}
	if policy.Bundle != "" {
		if err = s.readBundle(&policy); err != nil {
			return nil, err
		}
	} else if s.Env == nil {
		s.Env = harmlessEnvironment()
	}
	if len(s.Args) == 0 {
		return nil, refuse("no command", "")
	}
	if s.doorway, err = newDoorway(policy); err != nil {
		return nil, err
	}
	if err := as(s.User, func() error { return s.lay(policy) }); err != nil {
		return nil, err
	}
	s.Env = s.Environ(s.Env)
	s.record = report.Sandbox{
		BwrapPath: s.bwrap, BwrapVersion: bwrapVersion(s.bwrap),
		Namespaces: namespaces(policy.Network), Mounts: s.layout.view.report(),
		Network: s.doorway.report(), Unapplied: s.container.unapplied,
	}
	return s, nil
}

func absolute(dir string) (string, error) {
	if filepath.IsAbs(dir) {
		return dir, nil
	}
	current, err := os.Getwd()
	if err != nil {
		return "", refuse(fmt.Sprintf("cannot find the working directory: %v", err), "")
	}
	if dir == "" {
		return current, nil
	}
	return from(current, dir), nil
}

// lay builds the view, with the rights of the sandbox's user.
func (s *Sandbox) lay(policy Policy) error {
	l := newLayout(policy, s.Request)
	s.layout = l
	var err error
	if l.dir, err = locate(s.Dir); err == nil && l.dir.info == nil {
		err = syscall.ENOENT
	} else if err == nil && !l.dir.isDir() {
		err = syscall.ENOTDIR
	}
	if err != nil && s.bundle == nil {
		return refuse(fmt.Sprintf("cannot enter the working directory %q: %v", s.Dir, err), "")
	}
	if s.bundle != nil {
		s.Dir, err = s.bundle.Process.Cwd, l.buildBundle(s.bundle, &s.container)
	} else {
		s.Dir, err = l.dir.path, l.build(append([]string{s.Args[0]}, s.Others...))
	}
	if err != nil {
		return err
	}
	if link, planted := l.plantedLink(l.dir); planted {
		return fmt.Errorf("--working-directory: %w", refuseLink(link, l.dir))
	}
	if s.Scratch != "" {
		p, _ := locate(s.Scratch)
		l.view.add(entry{kind: writable, path: p.path, source: p.path, expected: true})
		l.view.addLinks(p)
	}
	l.view.dropNeedless(s.Dir)
	l.view.addInit(l.uid)
	if err := l.view.settle(); err != nil {
		return err
	}
	s.landmarks, err = l.landmarks()
	return err
}

// Report returns what will be enforced.
func (s *Sandbox) Report() *report.Sandbox { return new(s.record) }

// Open starts the proxy and the published ports, and notes how the protected
// paths are. The file is for Launch, and then the caller's to close; it is nil
// if the sandbox has neither. Close must follow, unless Open fails.
func (s *Sandbox) Open() (Plan, *os.File, error) {
	var before snapshot
	err := as(s.User, func() error {
		before = takeSnapshot(s.layout.watched)
		return s.layout.makeCache()
	})
	if err != nil {
		return Plan{}, nil, err
	}
	link, err := s.doorway.open()
	if err != nil {
		return Plan{}, nil, err
	}
	s.before = before
	return s.plan(), link, nil
}

// Close ends the proxy and the published ports, once the commands have ended.
// It returns what was enforced, and warnings that the user must see.
func (s *Sandbox) Close() (*report.Sandbox, []string) {
	record, warnings := s.record, s.layout.warnings
	if s.before == nil {
		return &record, warnings
	}
	s.doorway.close()
	record.Network = s.doorway.report()
	return &record, slices.Concat(warnings, compare(s.User, s.layout.watched, s.before, &record))
}
