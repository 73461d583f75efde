package oci

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cgrun/cgrun/internal/sandbox/seccomp"
)

// takeNamespaces decides whether the network is the host's. The sandbox always has
// its own namespaces of the other kinds, except that it never has a time namespace.
func (b *Bundle) takeNamespaces() error {
	always := []specs.LinuxNamespaceType{
		specs.PIDNamespace, specs.IPCNamespace, specs.UTSNamespace, specs.MountNamespace, specs.CgroupNamespace, specs.UserNamespace,
	}
	listed := map[specs.LinuxNamespaceType]bool{}
	for _, n := range b.config.Linux.Namespaces {
		name := fmt.Sprintf("linux.namespaces[%s]", n.Type)
		known := slices.Contains(always, n.Type) || n.Type == specs.NetworkNamespace || n.Type == specs.TimeNamespace
		if err := cmp.Or(refuseIf(n.Path != "", name+".path"), refuseIf(!known, name)); err != nil {
			return err
		}
		b.skipIf(n.Type == specs.TimeNamespace, name)
		listed[n.Type] = true
	}
	for _, kind := range always {
		b.skipIf(!listed[kind], "sharing the host's "+string(kind)+" namespace")
	}
	b.Hostname, b.HostNetwork = b.config.Hostname, !listed[specs.NetworkNamespace]
	return nil
}

// takeResources keeps the limits that a cgroup v2 can have. runc ignores the rest
// on such a host.
func (b *Bundle) takeResources() {
	r := b.config.Linux.Resources
	if b.Resources = r; r == nil {
		return
	}
	// The sandbox can open only the standard devices, which every runtime allows,
	// and can create none. So a rule that denies is already in force.
	b.skipIf(slices.ContainsFunc(r.Devices, func(d specs.LinuxDeviceCgroup) bool { return d.Allow }), "linux.resources.devices")
	b.skipIf(r.Network != nil && (r.Network.ClassID != nil || len(r.Network.Priorities) > 0), "linux.resources.network")
	r.Devices, r.Network = nil, nil
	if r.Pids != nil && valueOf(r.Pids.Limit) == 0 {
		// Tools written before runtime-spec 1.3 mean no limit by it. Since 1.3 it
		// means that nothing may fork, under which bwrap could not start.
		b.skipIf(r.Pids.Limit != nil, "linux.resources.pids.limit=0 (taken as no limit)")
		r.Pids = nil
	}
	if m := r.Memory; m != nil {
		b.skipIf(m.Swappiness != nil, "linux.resources.memory.swappiness")
		m.Swappiness = nil
		dropResource(b, &m.Kernel, "memory.kernel") //nolint:staticcheck // It is deprecated, but bundles still have it.
		dropResource(b, &m.KernelTCP, "memory.kernelTCP")
		dropResource(b, &m.DisableOOMKiller, "memory.disableOOMKiller")
	}
	if cpu := r.CPU; cpu != nil {
		dropResource(b, &cpu.RealtimeRuntime, "cpu.realtimeRuntime")
		dropResource(b, &cpu.RealtimePeriod, "cpu.realtimePeriod")
	}
	if blockIO := r.BlockIO; blockIO != nil {
		dropResource(b, &blockIO.LeafWeight, "blockIO.leafWeight")
		for i := range blockIO.WeightDevice {
			dropResource(b, &blockIO.WeightDevice[i].LeafWeight, "blockIO.weightDevice.leafWeight")
		}
	}
	dropUnlimited(r)
}

// dropUnlimited clears the sections that hold only zeros, which mean no limit.
// Container engines write such sections into every bundle, and a caller that has no
// cgroup must be able to see that nothing is asked for.
func dropUnlimited(r *specs.LinuxResources) {
	if m := r.Memory; m != nil && cmp.Or(valueOf(m.Limit), valueOf(m.Reservation), valueOf(m.Swap)) == 0 {
		r.Memory = nil
	}
	if c := r.CPU; c != nil && cmp.Or(valueOf(c.Shares), valueOf(c.Burst), valueOf(c.Period)) == 0 &&
		cmp.Or(valueOf(c.Quota), valueOf(c.Idle)) == 0 && c.Cpus+c.Mems == "" {
		r.CPU = nil
	}
	if b := r.BlockIO; b != nil && valueOf(b.Weight) == 0 && len(b.WeightDevice) == 0 &&
		slices.Concat(b.ThrottleReadBpsDevice, b.ThrottleWriteBpsDevice, b.ThrottleReadIOPSDevice, b.ThrottleWriteIOPSDevice) == nil {
		r.BlockIO = nil
	}
}

// dropResource clears a field that only cgroup v1 has, and names it unless it was zero.
func dropResource[T comparable](b *Bundle, field **T, name string) {
	var zero T
	b.skipIf(valueOf(*field) != zero, "linux.resources."+name)
	*field = nil
}

func (b *Bundle) takeSeccomp() (err error) {
	profile := b.config.Linux.Seccomp
	// runc takes an empty object for no profile.
	if profile == nil || profile.DefaultAction == "" && len(profile.Syscalls) == 0 {
		return nil
	}
	b.Attributes.Seccomp, err = seccomp.Compile(profile)
	if errors.Is(err, seccomp.ErrNotify) {
		return refuseIf(true, "SCMP_ACT_NOTIFY in linux.seccomp")
	} else if err != nil {
		return invalid("linux.seccomp: "+err.Error(), "")
	}
	// The native architecture is always allowed, as under runc. Of the others, only
	// those that this machine could run make a difference.
	foreign := map[string][]specs.Arch{"amd64": {specs.ArchX86, specs.ArchX32}, "arm64": {specs.ArchARM}}[runtime.GOARCH]
	for _, arch := range profile.Architectures {
		if !strings.HasPrefix(string(arch), "SCMP_ARCH_") {
			return invalid(fmt.Sprintf("linux.seccomp: %.80q is not an architecture", arch), "")
		}
		b.skipIf(slices.Contains(foreign, arch), "linux.seccomp.architectures "+string(arch)+" (its calls are denied)")
	}
	for _, flag := range profile.Flags {
		// The filter is installed while the process has one thread, so it binds them all.
		b.skipIf(flag != "SECCOMP_FILTER_FLAG_TSYNC", "linux.seccomp.flags "+string(flag))
	}
	b.skipIf(profile.ListenerPath != "", "linux.seccomp.listenerPath")
	b.skipIf(profile.ListenerMetadata != "", "linux.seccomp.listenerMetadata")
	return nil
}
