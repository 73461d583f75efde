package sandbox

import (
	"cmp"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/fsuser"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/launch"
	"github.com/cgrun/cgrun/internal/sandbox/oci"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
)

// readBundle completes the request and the policy from the bundle.
func (s *Sandbox) readBundle(bwrap launch.Bwrap) error {
	dir := hostfs.Abs(s.Dir, s.policy.Bundle)
	if rest, ok := strings.CutPrefix(s.policy.Bundle, "~/"); ok {
		dir = filepath.Join(s.Home, rest)
	}
	host, err := s.describeHost(bwrap)
	if err != nil {
		return fault.Tag(report.CodeFailed, fault.Bundle, err)
	}
	err = fsuser.As(s.User, func() (err error) {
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
	if b.HostNetwork && s.policy.Network == "" && len(s.policy.AllowHosts)+len(s.policy.Forward)+len(s.policy.Publish) == 0 {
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

// describeHost gathers what package oci must know of this host and this process.
func (s *Sandbox) describeHost(bwrap launch.Bwrap) (oci.Host, error) {
	host := oci.Host{MayChangeUser: s.User == nil && os.Geteuid() == 0, LimitsTmpfs: bwrap.HasSize, HasCgroup: s.ShowCgroup}
	groups, groupsErr := os.Getgroups()
	host.User = oci.User(*cmp.Or(s.User, &pidfdgroup.Credential{UID: os.Getuid(), GID: os.Getgid(), Groups: groups}))

	score, scoreErr := os.ReadFile("/proc/self/oom_score_adj")
	host.OOMScoreAdj, _ = strconv.Atoi(strings.TrimSpace(string(score)))

	var machine unix.Sysinfo_t
	machineErr := os.NewSyscallError("sysinfo", unix.Sysinfo(&machine))
	host.Memory = int64(machine.Totalram) * int64(machine.Unit)

	mounts, mountsErr := mountinfo.GetMounts(nil)
	for _, mount := range mounts {
		host.MountPoints = append(host.MountPoints, mount.Mountpoint)
	}
	return host, cmp.Or(groupsErr, scoreErr, machineErr, mountsErr)
}

func (s *Sandbox) identity() launch.Identity {
	b := s.bundle
	if b == nil {
		return launch.Identity{}
	}
	return launch.Identity{UID: &b.UID, GID: &b.GID, Hostname: b.Hostname, Capabilities: b.Bounding}
}

// planBundle adds the bundle's process settings to the plan, and what was left
// out of the bundle to the report.
func (s *Sandbox) planBundle() {
	b := s.bundle
	s.plan.Rlimits, s.plan.Settings.Process = b.Rlimits, &b.Attributes
	s.record.Unapplied = b.Unapplied
	if len(b.Unapplied) > 0 {
		s.warnings = append(s.warnings, fault.Bundle.String()+": not applied, at no cost to isolation: "+strings.Join(b.Unapplied, "; "))
	}
}
