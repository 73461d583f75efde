// Package oci translates an OCI bundle's config.json for the sandbox.
//
// Every field is applied, or named in [Bundle.Unapplied], or refused. A field is
// refused only if the container would be less isolated without it. The package
// changes nothing on the host, and reads it only through the hostfs.Files that it
// is given.
package oci

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/pkg/report"
)

// maxConfig bounds a bundle's config.json.
const maxConfig = 1 << 20

// Host is what a bundle's translation must know of the host, besides its files.
type Host struct {
	// UID and GID are who the sandbox runs as, unless the bundle changes that.
	UID, GID int
	// MayChangeUser means that the caller is root, and has not chosen a user itself.
	MayChangeUser bool
}

// User is a user of the host.
type User struct {
	UID, GID int
	Groups   []int
}

// A Bundle is an OCI bundle, translated for the sandbox.
type Bundle struct {
	Args, Env []string
	// Dir is the working directory in the sandbox.
	Dir string
	// UID, GID and Hostname are as the process sees them.
	UID, GID uint32
	Hostname string
	// HostUser is who the sandbox must run as on the host, if not the caller.
	HostUser *User
	// HostNetwork means that the bundle asks for no network namespace.
	HostNetwork  bool
	Capabilities []string
	Rlimits      map[int]unix.Rlimit
	Umask        *int
	Resources    *specs.LinuxResources
	// Unapplied names the fields that were left out without loss of isolation.
	// AddMounts adds to it.
	Unapplied []string

	// config has its Process, Root and Linux set.
	config specs.Spec
	dir    string
	files  hostfs.Files
	host   Host
}

// A field is a part of a bundle that the sandbox has no way to apply.
type field struct {
	name string
	set  bool
}

// skip names the fields that are set.
func (b *Bundle) skip(fields ...field) {
	for _, f := range fields {
		if f.set {
			b.Unapplied = append(b.Unapplied, f.name)
		}
	}
}

// refuseAny refuses the first field that is set.
func refuseAny(fields ...field) error {
	for _, f := range fields {
		if f.set {
			return refusal(report.CodeCannotEnforce, "cannot honour "+f.name+", and without it the container could be less isolated",
				"remove it from config.json, or use a full OCI runtime")
		}
	}
	return nil
}

// invalid returns a refusal of a bundle that is wrong in itself.
func invalid(cause, remedy string) error { return refusal(report.CodeInvalid, cause, remedy) }

func refusal(code report.Code, cause, remedy string) error {
	return fault.New(code, fault.Bundle, fault.Bundle.String()+": "+cause, remedy)
}

// Read translates all of the bundle in dir but its file system, for which there
// is AddMounts.
func Read(files hostfs.Files, dir string, host Host) (*Bundle, error) {
	content, err := files.ReadHead(dir+"/config.json", maxConfig+1)
	if err != nil {
		return nil, invalid(err.Error(), "")
	}
	b := &Bundle{dir: dir, files: files, host: host}
	if err := b.parse(content); err != nil {
		return nil, err
	}
	if err := b.takeProcess(); err != nil {
		return nil, err
	}
	b.Hostname = b.config.Hostname
	b.HostNetwork = !slices.ContainsFunc(b.config.Linux.Namespaces, func(n specs.LinuxNamespace) bool { return n.Type == specs.NetworkNamespace })
	if b.Resources = b.config.Linux.Resources; b.Resources != nil {
		// /dev holds only the devices that every runtime allows, no other mount
		// has any that work, and none can be made.
		allows := slices.ContainsFunc(b.Resources.Devices, func(d specs.LinuxDeviceCgroup) bool { return d.Allow })
		b.skip(field{"linux.resources.devices", allows})
		b.Resources.Devices = nil
	}
	return b, nil
}

// parse decodes config.json and sorts out what cannot be applied.
func (b *Bundle) parse(content []byte) error {
	bad := func(why string) error { return invalid("config.json "+why, "") }
	if len(content) > maxConfig {
		return bad("is over 1 MiB")
	}
	if err := json.Unmarshal(content, &b.config); err != nil {
		return bad("is not valid: " + err.Error())
	}
	switch {
	case !strings.HasPrefix(b.config.Version, "1."):
		return bad(fmt.Sprintf("has ociVersion %q, not 1.x", b.config.Version))
	case b.config.Process == nil || b.config.Root == nil || b.config.Root.Path == "":
		return bad("needs process and root.path")
	case !filepath.IsAbs(b.config.Process.Cwd):
		return bad(fmt.Sprintf("has process.cwd %q, which is not absolute", b.config.Process.Cwd))
	case bytes.Contains(bytes.ReplaceAll(content, []byte(`\\`), nil), []byte(`\u0000`)):
		// NUL separates bwrap's options.
		return bad("has a NUL character in a string")
	}
	// The specification has runtimes ignore what they do not know.
	strict := json.NewDecoder(bytes.NewReader(content))
	strict.DisallowUnknownFields()
	if err := strict.Decode(&specs.Spec{}); err != nil {
		b.skip(field{strings.TrimPrefix(err.Error(), "json: "), true})
	}
	if b.config.Linux == nil {
		b.config.Linux = &specs.Linux{}
	}
	return b.sortFields()
}

func (b *Bundle) sortFields() error {
	p, l := b.config.Process, b.config.Linux
	b.skip(
		field{"domainname", b.config.Domainname != ""},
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
		b.skip(field{"sharing the host's " + string(name) + " namespace", !listed})
	}
	hooks, _ := json.Marshal(b.config.Hooks)
	fields := []field{
		{"hooks", b.config.Hooks != nil && string(hooks) != "{}"},
		{"vm", b.config.VM != nil},
		{"process.apparmorProfile", p.ApparmorProfile != "" && p.ApparmorProfile != "unconfined"},
		{"process.selinuxLabel", p.SelinuxLabel != ""},
		{"linux.seccomp", l.Seccomp != nil},
		{"linux.sysctl", len(l.Sysctl) > 0},
		{"linux.mountLabel", l.MountLabel != ""},
		{"linux.intelRdt", l.IntelRdt != nil},
		{"linux.timeOffsets", len(l.TimeOffsets) > 0},
	}
	for _, n := range l.Namespaces {
		known := n.Type == specs.NetworkNamespace || slices.Contains(strings.Fields("user mount pid ipc uts cgroup"), string(n.Type))
		fields = append(fields,
			field{fmt.Sprintf("linux.namespaces[%s].path", n.Type), n.Path != ""},
			field{fmt.Sprintf("linux.namespaces[%s]", n.Type), !known})
	}
	return refuseAny(fields...)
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
