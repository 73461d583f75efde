package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"reflect"

	"github.com/cgrun/cgrun/pkg/bwrap"
	"github.com/cgrun/cgrun/pkg/runner"
)

// sandboxFlags are the options that make up a bwrap.Policy. Each implies the
// sandbox, so that none is ever accepted and then not enforced.
type sandboxFlags struct {
	// on and off are whether --sandbox was last set to true or to false.
	on, off  bool
	policy   bwrap.Policy
	git, net string
	keep     []int
}

func (s *sandboxFlags) options() []option {
	p := &s.policy
	return []option{
		onSwitch("sandbox", "confine the command to its project; the flags below imply it", func(on bool) { s.on, s.off = on, !on }),
		list("ro", "PATH", "show a path, read-only", &p.ReadOnly),
		list("rw", "PATH", "show a path, writable", &p.Writable),
		list("hide", "PATH", "make a path look empty", &p.Hidden),
		list("tmpfs", "DIR", "put an empty, throwaway directory at a path", &p.Tmpfs),
		toggle("cache", "keep a private ~/.cache for this project between runs", &p.Cache),
		choice("git", "allow commits, or protect the whole repository", &s.git, "commit", "ro").withStandard("commit"),
		choice("net", "the network that the command is in", &s.net, "none", "host").withStandard("none"),
		list("allow-host", "HOST[:PORT]", "reach a host, or *.domain, through cgrun's proxy", &p.AllowHosts),
		list("publish", "PORT[:INNER]", "forward a port of the host's loopback into the sandbox", &p.Publish),
		{name: "keep-fd", arg: "N", help: "let an inherited descriptor in", repeat: true, set: func(value string) error {
			fd, err := parseInt(value, 3, math.MaxInt32)
			if err == nil {
				s.keep = append(s.keep, int(fd))
			}
			return err
		}},
		word("rootfs", "DIR", "take the system's files from another root", &p.Rootfs),
		word("bundle", "DIR", "run an OCI bundle; a command replaces its own", &p.Bundle),
	}
}

// adjusted reports whether any option but --sandbox was given.
func (s *sandboxFlags) adjusted() bool {
	return s.git != "" || s.net != "" || len(s.keep) > 0 || !reflect.ValueOf(s.policy).IsZero()
}

// chosen returns the policy so far, or nil if no option asks for a sandbox.
func (s *sandboxFlags) chosen() *bwrap.Policy {
	if !s.on && !s.adjusted() {
		return nil
	}
	policy := s.policy
	policy.Git, policy.Network = bwrap.GitAccess(s.git), bwrap.Network(s.net)
	return &policy
}

func (s *sandboxFlags) hasCommand() bool { return s.policy.Bundle != "" }

// allowed returns the variables to inherit. A bundle has its own.
func (s *sandboxFlags) allowed(envAllow []string) []string {
	switch {
	case s.policy.Bundle != "":
		return append([]string{}, envAllow...)
	case s.chosen() == nil:
		return envAllow
	case envAllow != nil && len(envAllow) == 0:
		// A profile has asked for an empty environment.
		return envAllow
	}
	return append(bwrap.HarmlessVariables(), envAllow...)
}

func (s *sandboxFlags) apply(spec *runner.Spec) error {
	if s.off && s.adjusted() {
		return errors.New("--sandbox=false contradicts the other sandbox settings, which would not be enforced")
	}
	if spec.Sandbox = s.chosen(); spec.Sandbox == nil {
		return nil
	}
	kept := map[int]*os.File{}
	for _, fd := range s.keep {
		file := spec.Files[fd]
		if file == nil {
			return fmt.Errorf("--keep-fd: descriptor %d is not open", fd)
		}
		kept[fd] = file
	}
	spec.Files = kept
	return nil
}
