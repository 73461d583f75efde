package sandbox

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// maxConfig bounds a bundle's config.json.
const maxConfig = 1 << 20

// A bundle is an OCI bundle whose Process, Root and Linux are set.
type bundle struct {
	specs.Spec
	dir string
}

// A container is what a bundle asks for besides its file system.
type container struct {
	// options are bwrap's.
	options []string
	rlimits map[int]unix.Rlimit
	umask   *int
	// unapplied names the fields that were left out without loss of isolation.
	unapplied []string
}

// A field is a part of a bundle that the sandbox has no way to apply.
type field struct {
	name string
	set  bool
}

// skip names the fields that are set.
func (c *container) skip(fields ...field) {
	for _, f := range fields {
		if f.set {
			c.unapplied = append(c.unapplied, f.name)
		}
	}
}

// insist refuses the first field that is set.
func insist(fields ...field) error {
	for _, f := range fields {
		if f.set {
			return refuse("--bundle: cannot honour "+f.name+", and without it the container could be less isolated",
				"remove it from config.json, or use a full OCI runtime")
		}
	}
	return nil
}

// readBundle completes the request and the policy from the bundle.
func (s *Sandbox) readBundle(policy *Policy) error {
	dir := from(s.Dir, policy.Bundle)
	if rest, ok := strings.CutPrefix(policy.Bundle, "~/"); ok {
		dir = filepath.Join(s.Home, rest)
	}
	var content []byte
	err := as(s.User, func() (err error) {
		content, err = readHead(dir+"/config.json", maxConfig+1)
		return err
	})
	if err != nil {
		return refuse("--bundle: "+err.Error(), "")
	}
	b, err := parseBundle(content, &s.container)
	if err != nil {
		return err
	}
	b.dir, s.bundle = dir, b
	if err := s.takeProcess(b); err != nil {
		return err
	}
	isolated := slices.ContainsFunc(b.Linux.Namespaces, func(n specs.LinuxNamespace) bool { return n.Type == specs.NetworkNamespace })
	if !isolated && policy.Network == "" && len(policy.AllowHosts)+len(policy.Publish) == 0 {
		policy.Network = HostNetwork
	}
	if b.Hostname != "" {
		s.container.options = append(s.container.options, "--hostname", b.Hostname)
	}
	if s.Resources = b.Linux.Resources; s.Resources != nil {
		// /dev holds only the devices that every runtime allows, no other mount
		// has any that work, and none can be made.
		allows := slices.ContainsFunc(s.Resources.Devices, func(d specs.LinuxDeviceCgroup) bool { return d.Allow })
		s.container.skip(field{"linux.resources.devices", allows})
		s.Resources.Devices = nil
	}
	return nil
}

// parseBundle decodes config.json and sorts out what cannot be applied.
func parseBundle(content []byte, c *container) (*bundle, error) {
	invalid := func(why string) error { return refuse("--bundle: config.json "+why, "") }
	if len(content) > maxConfig {
		return nil, invalid("is over 1 MiB")
	}
	b := &bundle{}
	if err := json.Unmarshal(content, &b.Spec); err != nil {
		return nil, invalid("is not valid: " + err.Error())
	}
	switch {
	case !strings.HasPrefix(b.Version, "1."):
		return nil, invalid(fmt.Sprintf("has ociVersion %q, not 1.x", b.Version))
	case b.Process == nil || b.Root == nil || b.Root.Path == "":
		return nil, invalid("needs process and root.path")
	case !filepath.IsAbs(b.Process.Cwd):
		return nil, invalid(fmt.Sprintf("has process.cwd %q, which is not absolute", b.Process.Cwd))
	case bytes.Contains(bytes.ReplaceAll(content, []byte(`\\`), nil), []byte(`\u0000`)):
		// NUL separates bwrap's options.
		return nil, invalid("has a NUL character in a string")
	}
	// The specification has runtimes ignore what they do not know.
	strict := json.NewDecoder(bytes.NewReader(content))
	strict.DisallowUnknownFields()
	if err := strict.Decode(&specs.Spec{}); err != nil {
		c.skip(field{strings.TrimPrefix(err.Error(), "json: "), true})
	}
	if b.Linux == nil {
		b.Linux = &specs.Linux{}
	}
	return b, b.sortFields(c)
}

func (b *bundle) sortFields(c *container) error {
	p, l := b.Process, b.Linux
	c.skip(
		field{"domainname", b.Domainname != ""},
		field{"process.consoleSize", p.ConsoleSize != nil},
		field{"process.noNewPrivileges=false", !p.NoNewPrivileges},
		field{"process.oomScoreAdj", p.OOMScoreAdj != nil},
		field{"process.scheduler", p.Scheduler != nil},
		field{"process.ioPriority", p.IOPriority != nil},
		field{"process.execCPUAffinity", p.ExecCPUAffinity != nil},
		field{"linux.cgroupsPath", l.CgroupsPath != ""},
		field{"linux.devices", len(l.Devices) > 0},
		field{"linux.netDevices", len(l.NetDevices) > 0},
		field{"linux.rootfsPropagation", l.RootfsPropagation != "" && !strings.HasSuffix(l.RootfsPropagation, "slave")},
		field{"linux.personality", l.Personality != nil},
		field{"linux.memoryPolicy", l.MemoryPolicy != nil},
	)
	for _, name := range []specs.LinuxNamespaceType{specs.PIDNamespace, specs.IPCNamespace, specs.UTSNamespace, specs.MountNamespace} {
		listed := slices.ContainsFunc(l.Namespaces, func(n specs.LinuxNamespace) bool { return n.Type == name })
		c.skip(field{"sharing the host's " + string(name) + " namespace", !listed})
	}
	hooks, _ := json.Marshal(b.Hooks)
	fields := []field{
		{"hooks", b.Hooks != nil && string(hooks) != "{}"},
		{"vm", b.VM != nil},
		{"process.apparmorProfile", p.ApparmorProfile != "" && p.ApparmorProfile != "unconfined"},
		{"process.selinuxLabel", p.SelinuxLabel != ""},
		{"linux.seccomp", l.Seccomp != nil},
		{"linux.sysctl", len(l.Sysctl) > 0},
		{"linux.mountLabel", l.MountLabel != ""},
		{"linux.intelRdt", l.IntelRdt != nil},
		{"linux.timeOffsets", len(l.TimeOffsets) > 0},
	}
	for _, n := range l.Namespaces {
		known := n.Type == specs.NetworkNamespace || slices.Contains(namespaces(HostNetwork), string(n.Type))
		fields = append(fields,
			field{fmt.Sprintf("linux.namespaces[%s].path", n.Type), n.Path != ""},
			field{fmt.Sprintf("linux.namespaces[%s]", n.Type), !known})
	}
	return insist(fields...)
}

// hostID returns the id that stands for a container's outside it.
func hostID(id uint32, mappings []specs.LinuxIDMapping) (int, bool) {
	for _, m := range mappings {
		if id >= m.ContainerID && id-m.ContainerID < m.Size {
			return int(m.HostID) + int(id-m.ContainerID), true
		}
	}
	return int(id), len(mappings) == 0
}
