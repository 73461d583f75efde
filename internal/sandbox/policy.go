package sandbox

import "fmt"

// Policy is bwrap.Policy, which has the documentation and converts to this.
type Policy struct {
	ReadOnly, Writable, Hidden, Tmpfs []string
	Cache                             bool
	Git                               GitAccess
	Network                           Network
	AllowHosts, Publish               []string
	Rootfs, Bundle                    string
}

// GitAccess is the value of --git.
type GitAccess string

// Network is the value of --net.
type Network string

// The values of the two flags.
const (
	GitCommit   GitAccess = "commit"
	GitReadOnly GitAccess = "ro"
	NoNetwork   Network   = "none"
	HostNetwork Network   = "host"
)

func (p Policy) check() error {
	switch {
	case p.Git != "" && p.Git != GitCommit && p.Git != GitReadOnly:
		return refuse(fmt.Sprintf("--git %q: not commit or ro", p.Git), "")
	case p.Network != "" && p.Network != NoNetwork && p.Network != HostNetwork:
		return refuse(fmt.Sprintf("--net %q: not none or host", p.Network), "")
	case p.Network == HostNetwork && len(p.AllowHosts) > 0:
		return refuse("--allow-host cannot restrict --net=host", "keep one")
	case p.Network == HostNetwork && len(p.Publish) > 0:
		return refuse("--publish has nothing to do with --net=host, where every port is the host's", "keep one")
	case p.Rootfs != "" && p.Bundle != "":
		return refuse("a --bundle has its own root, so --rootfs cannot apply", "keep one")
	case len(p.ReadOnly)+len(p.Writable)+len(p.Hidden)+len(p.Tmpfs) > maxMounts:
		return refuse(fmt.Sprintf("the sandbox takes at most %d paths", maxMounts), "name a few directories in place of many paths")
	}
	return nil
}
