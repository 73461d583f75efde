package config

import (
	"math"
	"reflect"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/bwrap"
)

const sandboxTitle = "Sandbox"

// sandboxSettings are the options that make up a bwrap.Policy. Each implies the
// sandbox, so that none is ever accepted and then not enforced.
type sandboxSettings struct {
	// on and off are whether --sandbox was last set to true or to false.
	on, off    bool
	policy     bwrap.Policy
	git, net   string
	allowSteps bool
	keep       []int
}

func (s *sandboxSettings) options() []Option {
	p := &s.policy
	return []Option{
		onSwitch("sandbox", fault.Sandbox, "confine the command to its project; the flags below imply it", func(on bool) { s.on, s.off = on, !on }),
		list("ro", fault.ReadOnly, "PATH", "show a path, read-only", &p.ReadOnly),
		list("rw", fault.Writable, "PATH", "show a path, writable", &p.Writable),
		list("hide", fault.Hidden, "PATH", "make a path, or all that match a pattern, look empty", &p.Hidden),
		list("tmpfs", fault.Tmpfs, "DIR", "put an empty, throwaway directory at a path", &p.Tmpfs),
		toggle("cache", fault.Cache, "keep private caches and package downloads for this project between runs", &p.Cache),
		list("state", fault.State, "[NAME=]~/DIR", "keep a private version of a directory in home for this project between runs, and name it in $NAME", &p.State),
		toggle("toolchains", fault.Toolchains, "show the compilers and interpreters that are installed in home, read-only", &p.Toolchains),
		choice("git", fault.Git, "allow commits, or protect the whole repository", &s.git, "commit", "ro").withDefault("commit"),
		choice("net", fault.Network, "the network that the command is in", &s.net, "none", "host").withDefault("none"),
		list("allow-host", fault.AllowHosts, "HOST[:PORT]", "reach a host, *.domain or a set such as @npm", &p.AllowHosts),
		list("forward", fault.Forward, "PORT[:HOST:PORT]", "lead a port of the sandbox's localhost to the host's, or elsewhere", &p.Forward),
		list("publish", fault.Publish, "PORT[:INNER]", "forward a port of the host's loopback into the sandbox", &p.Publish),
		toggle("ssh-agent", fault.SSHAgent, "let the command use your ssh agent and known hosts, but no key file", &p.SSHAgent),
		list("secret", fault.Secrets, "NAME=HOST[,...]", "give the command a stand-in for $NAME, and these hosts the real value", &p.Secrets),
		list("secret-if-set", fault.SecretsIfSet, "NAME=HOST[,...]", "as --secret, but skipped if $NAME is unset or empty", &p.SecretsIfSet),
		list("secret-header", fault.SecretHeaders, "HEADER", "replace a stand-in in this HTTP header too", &p.SecretHeaders),
		toggle("allow-steps", fault.AllowSteps, `put cgrun on the sandbox's PATH, so that "cgrun exec -- COMMAND" starts a step from inside`, &s.allowSteps),
		repeated("keep-fd", fault.Files, "N", "let an inherited descriptor into the sandbox, as a shell's <(...) needs", func(value string) error {
			fd, err := parseInt(value, 3, math.MaxInt32)
			if err == nil {
				s.keep = append(s.keep, int(fd))
			}
			return err
		}),
		word("rootfs", fault.Rootfs, "DIR", "take the system's files from another root", &p.Rootfs),
		word("bundle", fault.Bundle, "DIR", "run an OCI bundle; a command replaces its own", &p.Bundle),
	}
}

// adjusted reports whether any option but --sandbox was given.
func (s *sandboxSettings) adjusted() bool {
	return s.git != "" || s.net != "" || len(s.keep) > 0 || s.allowSteps || !reflect.ValueOf(s.policy).IsZero()
}

// chosen returns the policy so far, or nil if no option asks for a sandbox.
func (s *sandboxSettings) chosen() *bwrap.Policy {
	if !s.on && !s.adjusted() {
		return nil
	}
	policy := s.policy
	policy.Git, policy.Network = bwrap.GitAccess(s.git), bwrap.Network(s.net)
	return &policy
}

// hasCommand reports whether there is a bundle, which brings its own command.
func (s *sandboxSettings) hasCommand() bool { return s.policy.Bundle != "" }

// allowed returns the patterns of the variables that the command inherits, or nil
// for all of them. A sandbox adds the harmless ones, and a bundle has its own.
func (s *sandboxSettings) allowed(envAllow []string) []string {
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
