package sandbox

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/network"
	"github.com/cgrun/cgrun/internal/sandbox/view"
	"github.com/cgrun/cgrun/pkg/report"
)

// Policy has the same fields as bwrap.Policy, where they are documented.
type Policy struct {
	ReadOnly, Writable, Hidden, Tmpfs []string
	Cache                             bool
	State                             []string
	Toolchains                        bool
	Git                               GitAccess
	Network                           Network
	AllowHosts, Publish               []string
	Rootfs, Bundle                    string

	Secrets, SecretsIfSet, SecretHeaders []string

	Forward  []string
	SSHAgent bool
}

// GitAccess is what a sandbox may do to the repository that it works in.
type GitAccess string

// Network is the network that a sandbox is in.
type Network string

// The values of GitAccess and of Network.
const (
	GitCommit   GitAccess = "commit"
	GitReadOnly GitAccess = "ro"
	NoNetwork   Network   = "none"
	HostNetwork Network   = "host"
)

// Validate refuses a policy that would be wrong on any host. It reads no file.
func (p Policy) Validate() error {
	return cmp.Or(p.checkCombination(), p.forView().Validate(), p.forNetwork().Validate(), p.forSecrets().Validate())
}

func (p Policy) forView() view.Policy {
	return view.Policy{
		ReadOnly: p.ReadOnly, Writable: p.Writable, Hidden: p.Hidden, Tmpfs: p.Tmpfs,
		Cache: p.Cache, State: p.State, Toolchains: p.Toolchains,
		Rootfs: p.Rootfs, HostNetwork: p.Network == HostNetwork,
	}
}

func (p Policy) forNetwork() network.Policy {
	return network.Policy{Host: p.Network == HostNetwork, AllowHosts: p.AllowHosts, Forward: p.Forward, Publish: p.Publish}
}

func (p Policy) checkCombination() error {
	hostNetwork := fault.Network.Is(string(HostNetwork))
	switch {
	case p.Git != "" && p.Git != GitCommit && p.Git != GitReadOnly:
		return invalid(fault.Git, fault.Git.Is(strconv.Quote(string(p.Git)))+": not commit or ro", "")
	case p.Network != "" && p.Network != NoNetwork && p.Network != HostNetwork:
		return invalid(fault.Network, fault.Network.Is(strconv.Quote(string(p.Network)))+": not none or host", "")
	case p.Network == HostNetwork && len(p.AllowHosts) > 0:
		return invalid(fault.AllowHosts, fmt.Sprintf("%s cannot restrict %s", fault.AllowHosts, hostNetwork), "keep one")
	case p.Network == HostNetwork && len(p.Forward) > 0:
		return invalid(fault.Forward, fmt.Sprintf("%s has nothing to do with %s, where localhost is the host's", fault.Forward, hostNetwork), "keep one")
	case p.Network == HostNetwork && len(p.Publish) > 0:
		return invalid(fault.Publish, fmt.Sprintf("%s has nothing to do with %s, where every port is the host's", fault.Publish, hostNetwork), "keep one")
	case p.Network == HostNetwork && p.forSecrets().Field() != fault.None:
		field := p.forSecrets().Field()
		return invalid(field, fmt.Sprintf("%s needs the gateway, which %s goes around", field, hostNetwork), "keep one")
	case p.Rootfs != "" && p.Bundle != "":
		return invalid(fault.Rootfs, fmt.Sprintf("a %s has its own root, so %s cannot apply", fault.Bundle, fault.Rootfs), "keep one")
	case p.Bundle != "" && len(p.State) > 0:
		return invalid(fault.State, fmt.Sprintf("a %s has its own home directory, so %s cannot apply", fault.Bundle, fault.State), "keep one")
	case p.Bundle != "" && p.Toolchains:
		return invalid(fault.Toolchains, fmt.Sprintf("a %s has its own programs, so %s cannot apply", fault.Bundle, fault.Toolchains), "keep one")
	case len(p.ReadOnly)+len(p.Writable)+len(p.Hidden)+len(p.Tmpfs)+len(p.State) > view.MaxMounts:
		return invalid(fault.Sandbox, fmt.Sprintf("the sandbox takes at most %d paths", view.MaxMounts), "name a few directories in place of many paths")
	}
	return nil
}

func invalid(field fault.Field, cause, remedy string) error {
	return fault.New(report.CodeInvalid, field, cause, remedy)
}
