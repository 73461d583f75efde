package sandbox

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/fsuser"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/launch"
	"github.com/cgrun/cgrun/internal/sandbox/oci"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

// readBundle completes the request and the policy from the bundle.
func (s *Sandbox) readBundle(launch.Bwrap) error {
	dir := hostfs.Abs(s.Dir, s.policy.Bundle)
	if rest, ok := strings.CutPrefix(s.policy.Bundle, "~/"); ok {
		dir = filepath.Join(s.Home, rest)
	}
	host := oci.Host{UID: os.Getuid(), GID: os.Getgid(), MayChangeUser: s.User == nil && os.Geteuid() == 0}
	if s.User != nil {
		host.UID, host.GID = s.User.UID, s.User.GID
	}
	err := fsuser.As(s.User, func() (err error) {
		s.bundle, err = oci.Read(hostfs.Real(), dir, host)
		return err
	})
	if err != nil {
		return err
	}
	b := s.bundle
	s.Resources, s.User, s.Env = b.Resources, cmp.Or(s.User, (*pidfdgroup.Credential)(b.HostUser)), overlay(b.Env, s.Env)
	if len(s.Args) == 0 {
		s.Args = b.Args
	}
	if b.HostNetwork && s.policy.Network == "" && len(s.policy.AllowHosts)+len(s.policy.Publish) == 0 {
		s.policy.Network = HostNetwork
	}
	if _, ok := lookupEnv(s.Env, "HOME"); ok {
		return nil
	}
	return fsuser.As(s.User, func() error {
		s.Env = append(s.Env, "HOME="+b.Home())
		return nil
	})
}

func (s *Sandbox) identity() launch.Identity {
	b := s.bundle
	if b == nil {
		return launch.Identity{}
	}
	return launch.Identity{UID: &b.UID, GID: &b.GID, Hostname: b.Hostname, Capabilities: b.Capabilities}
}

// planBundle adds the bundle's process settings to the plan, and what was left
// out of the bundle to the report.
func (s *Sandbox) planBundle() {
	b := s.bundle
	s.plan.Rlimits, s.plan.Settings.Umask = b.Rlimits, b.Umask
	s.record.Unapplied = b.Unapplied
	if len(b.Unapplied) > 0 {
		s.warnings = append(s.warnings, fault.Bundle.String()+": not applied, at no cost to isolation: "+strings.Join(b.Unapplied, "; "))
	}
}
