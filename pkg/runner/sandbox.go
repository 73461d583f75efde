package runner

import (
	"encoding/json"
	"errors"
	"os"

	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/sandbox"
	"github.com/cgrun/cgrun/pkg/report"
)

// sandboxSide is the controller's side of a run's sandbox.
type sandboxSide struct {
	outside  *sandbox.Sandbox
	planned  sandbox.Plan
	link     *os.File
	finished bool
}

// openFile follows no link that an earlier command in the sandbox could have made.
func (s *Spec) openFile(path string, flags int, mode os.FileMode) (*os.File, error) {
	if s.Sandbox == nil {
		return os.OpenFile(path, flags, mode)
	}
	return sandbox.OpenFile(sandbox.Policy(*s.Sandbox), s.Dir, path, flags, mode)
}

// prepareSandbox rewrites spec, which is the run's own copy and is checked
// afterwards, and sets r.Sandbox. The scratch directory does not exist yet.
func prepareSandbox(spec *Spec, scratch string, r *report.Report) (*sandboxSide, error) {
	if err := spec.User.check(); err != nil {
		return nil, err
	}
	request := sandbox.Request{Args: spec.Args, Env: spec.Env, Dir: spec.Dir, User: spec.User.credential(), Scratch: scratch}
	if spec.User != nil {
		request.Home = spec.User.Home
	}
	if spec.Env == nil && spec.Sandbox.Bundle == "" {
		var err error
		if request.Env, err = Environment(os.Environ(), sandbox.HarmlessVariables(), spec.User.Environ()); err != nil {
			return nil, err
		}
	}
	for _, sidecar := range spec.Sidecars {
		if len(sidecar.Args) > 0 {
			request.Others = append(request.Others, sidecar.Args[0])
		}
	}
	outside, err := sandbox.Prepare(sandbox.Policy(*spec.Sandbox), request)
	if err != nil {
		return nil, err
	}
	r.Sandbox = outside.Report()
	return &sandboxSide{outside: outside}, spec.follow(outside)
}

// follow takes over what the sandbox's policy has decided.
func (s *Spec) follow(outside *sandbox.Sandbox) error {
	s.Args, s.Env, s.Dir = outside.Args, outside.Env, outside.Dir
	for i := range s.Sidecars {
		s.Sidecars[i].Env = outside.Environ(s.Sidecars[i].Env)
	}
	if user := outside.User; user != nil && s.User == nil {
		s.User = &User{UID: user.UID, GID: user.GID, Groups: user.Groups}
	}
	if outside.Resources == nil {
		return nil
	}
	// The caller's own limits go on top of a bundle's, field by field.
	own, err := json.Marshal(s.Scope.Limits.Resources)
	s.Scope.Limits.Resources = *outside.Resources
	return errors.Join(err, json.Unmarshal(own, &s.Scope.Limits.Resources))
}

// open is the first step that changes anything on the host.
func (s *sandboxSide) open() (err error) {
	s.planned, s.link, err = s.outside.Open()
	return err
}

func (s *sandboxSide) plan(files *protocol.Files) *protocol.Sandbox {
	return &protocol.Sandbox{Plan: s.planned, Link: files.Add(s.link)}
}

// start leaves the link to the init, which has it by now.
func (s *sandboxSide) start() { _ = s.link.Close() }

func (s *sandboxSide) finish(r *report.Report) {
	var warnings []string
	r.Sandbox, warnings = s.outside.Close()
	r.Warnings, s.finished = append(r.Warnings, warnings...), true
}

func (s *sandboxSide) close() {
	_ = s.link.Close()
	if !s.finished {
		s.outside.Close()
	}
}
