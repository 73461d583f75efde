// Package sandbox is the part of a sandbox that stays in the caller's process.
// pkg/bwrap documents what a sandbox guarantees.
//
// [Prepare] checks a [Policy] against the host. [Sandbox.Open] starts the proxy and
// the published ports, and returns the plan from which package launch starts bwrap,
// in this process or another. [Sandbox.Close] returns the report.
//
// The packages below this one each do one part:
//
//	view      turns the policy into a list of mounts
//	gitguard  adds the mounts that protect git repositories
//	gitreview carries git's settings back after the run, and disables what was planted
//	gitconfig says which of git's settings are harmless
//	linkmount mounts symbolic links, which bwrap cannot
//	oci       turns an OCI bundle into mounts and settings
//	hostfs    reads the host's files for all of those
//	fsuser    lets root read them with the rights of the sandbox's user
//	trusted   finds bwrap and git
//	seccomp   assembles the system call filters
//	procattr  sets a bundle's capabilities and priorities
//	watch     compares protected paths before and after the run
//	network   connects the sandbox's network to the gateway
//	launch    starts bwrap, and talks to the init
//	pid1      is the init
package sandbox
