// Package oci translates an OCI bundle's config.json for the sandbox.
//
// Every field is applied, or named in [Bundle.Unapplied], or refused. A valid field
// is refused only if the container could be less isolated without it. The package
// changes nothing on the host, and reads it only through the hostfs.Files and the
// [Host] that it is given.
package oci

import (
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/procattr"
	"github.com/cgrun/cgrun/pkg/report"
)

// maxUnapplied bounds the fields that are named, in the warning and in the report.
const maxUnapplied = 200

// Host is what a bundle's translation must know of the host, besides its files.
type Host struct {
	// User is who the sandbox runs as, unless the bundle changes that.
	User
	// MayChangeUser means that the caller is root, and has not chosen a user itself.
	MayChangeUser bool
	// OOMScoreAdj is the value that the sandbox inherits, and cannot lower.
	OOMScoreAdj int
	// Memory is the machine's, in bytes. A tmpfs can ask for a share of it.
	Memory int64
	// LimitsTmpfs means that bwrap can limit the size of a tmpfs.
	LimitsTmpfs bool
	// HasCgroup means that the sandbox will have a cgroup of its own to show.
	HasCgroup bool
	// MountPoints lists the host's mount points.
	MountPoints []string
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
	HostNetwork bool
	// Bounding names the capabilities that bwrap must leave to the init.
	Bounding   []string
	Rlimits    map[int]unix.Rlimit
	Attributes procattr.Attributes
	Resources  *specs.LinuxResources
	// Unapplied names the fields that were left out without loss of isolation.
	// AddMounts adds to it.
	Unapplied []string

	// config has its Process, Root and Linux set.
	config specs.Spec
	dir    string
	files  hostfs.Files
	host   Host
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
	for _, take := range []func() error{b.sortUnsupported, b.takeNamespaces, b.takeProcess, b.takeUser, b.takeSeccomp} {
		if err := take(); err != nil {
			return nil, err
		}
	}
	b.takeCapabilities()
	b.takeResources()
	return b, nil
}

// skipIf names a field as not applied, if it is set.
func (b *Bundle) skipIf(set bool, name string) {
	switch {
	case !set, len(b.Unapplied) > maxUnapplied, slices.Contains(b.Unapplied, name):
	case len(b.Unapplied) == maxUnapplied:
		b.Unapplied = append(b.Unapplied, "and more")
	default:
		b.Unapplied = append(b.Unapplied, name)
	}
}

// refuseIf refuses the bundle for a field that cannot be applied, if it is set.
func refuseIf(set bool, name string) error {
	if !set {
		return nil
	}
	return refusal(report.CodeCannotEnforce, "cannot honour "+name+", and without it the container could be less isolated",
		"remove it from config.json, or use a full OCI runtime")
}

// invalid returns a refusal of a bundle that is wrong in itself.
func invalid(cause, remedy string) error { return refusal(report.CodeInvalid, cause, remedy) }

func refusal(code report.Code, cause, remedy string) error {
	return fault.New(code, fault.Bundle, fault.Bundle.String()+": "+cause, remedy)
}
