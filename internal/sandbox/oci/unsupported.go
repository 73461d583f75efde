package oci

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// sortUnsupported deals with the fields that the sandbox never applies. It names
// those that confine nothing, and refuses the others.
func (b *Bundle) sortUnsupported() error {
	c := b.config
	p, l := c.Process, c.Linux
	b.skipIf(c.Domainname != "", "domainname")
	// The command has a terminal if its caller gives it one.
	b.skipIf(p.Terminal, "process.terminal")
	b.skipIf(p.ConsoleSize != nil, "process.consoleSize")
	b.skipIf(!p.NoNewPrivileges, "process.noNewPrivileges=false")
	b.skipIf(p.ExecCPUAffinity != nil, "process.execCPUAffinity")
	b.skipIf(l.CgroupsPath != "", "linux.cgroupsPath")
	b.skipIf(len(l.NetDevices) > 0, "linux.netDevices")
	b.skipIf(l.RootfsPropagation != "" && !strings.HasSuffix(l.RootfsPropagation, "slave"), "linux.rootfsPropagation")
	b.skipIf(l.MemoryPolicy != nil, "linux.memoryPolicy")
	b.skipIf(len(l.TimeOffsets) > 0, "linux.timeOffsets")
	// A label on files confines only a process that has a label, which is refused below.
	b.skipIf(l.MountLabel != "", "linux.mountLabel")
	for _, device := range l.Devices {
		b.skipIf(!isStandardDevice(device), "linux.devices["+device.Path+"]")
	}

	// These are for other operating systems.
	b.skipIf(p.CommandLine != "", "process.commandLine")
	b.skipIf(p.User.Username != "", "process.user.username")
	b.skipIf(c.Windows != nil, "windows")
	b.skipIf(c.Solaris != nil, "solaris")
	b.skipIf(c.ZOS != nil, "zos")
	b.skipIf(c.FreeBSD != nil, "freebsd")

	for _, key := range slices.Sorted(maps.Keys(l.Sysctl)) {
		name := "linux.sysctl[" + key + "]"
		if err := refuseIf(!confinesNothing(key, l.Sysctl[key]), name); err != nil {
			return err
		}
		b.skipIf(true, name)
	}
	hooks, _ := json.Marshal(c.Hooks)
	return cmp.Or(
		refuseIf(c.Hooks != nil && string(hooks) != "{}", "hooks"),
		refuseIf(c.VM != nil, "vm"),
		refuseIf(p.ApparmorProfile != "" && p.ApparmorProfile != "unconfined", "process.apparmorProfile"),
		refuseIf(p.SelinuxLabel != "", "process.selinuxLabel"),
		refuseIf(l.IntelRdt != nil, "linux.intelRdt"),
	)
}

// confinesNothing reports whether a sysctl only tunes the container, or allows it
// more than a new namespace does. Docker and Podman set some of these in every bundle.
func confinesNothing(key, value string) bool {
	switch key = strings.ReplaceAll(key, "/", "."); key {
	case "net.ipv4.ip_unprivileged_port_start":
		port, err := strconv.Atoi(value)
		return err == nil && port <= 1024
	case "net.ipv4.ping_group_range", "net.core.somaxconn", "net.ipv4.ip_local_port_range", "kernel.domainname":
		return true
	}
	return strings.HasPrefix(key, "net.ipv4.tcp_")
}

// standardDevices returns the character devices that every sandbox has, with
// their major and minor numbers.
func standardDevices() map[string][2]int64 {
	return map[string][2]int64{
		"/dev/null": {1, 3}, "/dev/zero": {1, 5}, "/dev/full": {1, 7},
		"/dev/random": {1, 8}, "/dev/urandom": {1, 9}, "/dev/tty": {5, 0},
	}
}

// isStandardDevice reports whether every sandbox has the device, just as it is described.
func isStandardDevice(d specs.LinuxDevice) bool {
	numbers, standard := standardDevices()[d.Path]
	return standard && d.Type == "c" && numbers == [2]int64{d.Major, d.Minor} &&
		(d.FileMode == nil || d.FileMode.Perm() == 0o666) && valueOf(d.UID) == 0 && valueOf(d.GID) == 0
}

// valueOf returns the zero value for a field that is not set.
func valueOf[T comparable](field *T) T { return *cmp.Or(field, new(T)) }
