package oci

import (
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/view"
	"github.com/cgrun/cgrun/pkg/report"
)

// AddMounts builds the bundle's file system in an empty view, and then applies the
// view's own policy on top. protect is as for view.Builder.ApplyPolicy.
func (b *Bundle) AddMounts(v *view.Builder, protect func() error) error {
	access := view.Writable
	if b.config.Root.Readonly {
		access = view.ReadOnly
	}
	if err := v.SetRoot(fault.Bundle, fault.Bundle.String()+": root.path", hostfs.Abs(b.dir, b.config.Root.Path), access); err != nil {
		return err
	}
	if access == view.Writable {
		v.Distrust(b.root())
	}
	v.ResolvePolicy()
	b.distrustVolumes(v)
	// The init needs these two, whether or not the bundle does.
	v.View.Add(view.Entry{Kind: view.Proc, Path: "/proc"})
	v.View.Add(view.Entry{Kind: view.Dev, Path: "/dev"})
	for _, m := range b.config.Mounts {
		if err := b.addMount(v, m); err != nil {
			return err
		}
	}
	if cwd := v.ResolveInRoot(b.config.Process.Cwd); cwd != "/" {
		v.View.Add(view.Entry{Kind: view.Dir, Path: cwd})
	}
	for _, path := range b.config.Linux.ReadonlyPaths {
		makeReadOnly(v, v.ResolveInRoot(path))
	}
	for _, path := range b.config.Linux.MaskedPaths {
		path = v.ResolveInRoot(path)
		if p := v.HostFileAt(path); p.Info != nil {
			v.View.RemoveTree(path)
			v.View.Add(view.Entry{Kind: view.Hidden, Path: path, IsFile: !p.IsDir()})
		}
	}
	return v.ApplyPolicy(protect)
}

func bindsHost(m specs.Mount) bool {
	return m.Type == "bind" || slices.Contains(m.Options, "bind") || slices.Contains(m.Options, "rbind")
}

// distrustVolumes notes what an earlier run of the bundle could write.
func (b *Bundle) distrustVolumes(v *view.Builder) {
	for _, m := range b.config.Mounts {
		if bindsHost(m) && !slices.Contains(m.Options, "ro") && !slices.Contains(m.Options, "rro") {
			source, _ := b.files.Resolve(hostfs.Abs(b.dir, m.Source))
			v.Distrust(source.Path)
		}
	}
}

func makeReadOnly(v *view.Builder, path string) {
	p, covering := v.HostFileAt(path), v.View.Covering(path)
	if p.Info != nil && covering.Path != path && covering.Kind != view.ReadOnly {
		v.View.Add(view.Entry{Kind: view.ReadOnly, Path: path, Source: p.Path, IsFile: !p.IsDir()})
	}
	for below, e := range v.View {
		if hostfs.Within(below, path) && e.Kind == view.Writable {
			e.Kind = view.ReadOnly
		} else if hostfs.Within(below, path) && e.Kind.IsMount() && !e.Kind.IsBind() && e.Kind != view.Dev {
			e.RemountReadOnly = true
		}
		v.View[below] = e
	}
}

func (b *Bundle) addMount(v *view.Builder, m specs.Mount) error {
	e := view.Entry{Path: v.ResolveInRoot(m.Destination)}
	name := "mounts[" + m.Destination + "]"
	if err := refuseAny(field{name + ".uidMappings", len(m.UIDMappings)+len(m.GIDMappings) > 0}); err != nil {
		return err
	}
	switch isBind := bindsHost(m); {
	case e.Path == "/proc" && m.Type == "proc" && !isBind:
		e.Kind = view.Proc
	case e.Path == "/dev" && m.Type == "tmpfs", e.Path == "/dev/pts" && m.Type == "devpts":
		return nil // bwrap's own /dev has both.
	case e.Path == "/", e.Path == "/proc", e.Path == "/dev":
		return invalid(fmt.Sprintf("%s would replace the sandbox's own %s", name, e.Path), "remove it from config.json")
	case isBind:
		source, err := b.files.Resolve(hostfs.Abs(b.dir, m.Source))
		if err != nil || source.Info == nil {
			return invalid(fmt.Sprintf("%s: cannot reach its source %s", name, source.Path), "")
		}
		if path, linked := v.UntrustedSymlink(source); linked {
			return refusal(report.CodeUnsafe, fmt.Sprintf("%s: the container could have made the link %s", name, path), "name the source itself")
		}
		e.Kind, e.Source, e.IsFile, e.AllowsMountPoints = view.Writable, source.Path, !source.IsDir(), true
	case m.Type == "tmpfs":
		e.Kind, e.Mode = view.Tmpfs, 0o1777
	case m.Type == "mqueue":
		e.Kind = view.Mqueue
	default:
		// bwrap cannot mount it, and the host's would show too much.
		b.skip(field{name + " of type " + m.Type, true})
		if m.Type == "sysfs" {
			v.View.Add(view.Entry{Kind: view.Tmpfs, Path: e.Path, RemountReadOnly: true})
		}
		return nil
	}
	if err := b.takeOptions(&e, name, m.Options); err != nil {
		return err
	}
	v.View.RemoveTree(e.Path)
	v.View.Add(e)
	return nil
}

func (b *Bundle) takeOptions(e *view.Entry, name string, options []string) error {
	for _, option := range options {
		key, value, _ := strings.Cut(option, "=")
		f := field{name + " option " + option, true}
		var err error
		switch {
		case (key == "ro" || key == "rro") && e.Kind.IsBind():
			e.Kind, e.AllowsMountPoints = view.ReadOnly, false
		case key == "ro" || key == "rro":
			e.RemountReadOnly = true
		case key == "mode" && e.Kind == view.Tmpfs:
			var mode uint64
			mode, err = strconv.ParseUint(value, 8, 12)
			e.Mode = fs.FileMode(mode)
		case key == "size" && e.Kind == view.Tmpfs:
			e.Size, err = units.ParseSize(value)
		case slices.Contains(strings.Fields("bind rbind rw nosuid nodev rnosuid rnodev exec defaults slave rslave relatime"), key):
			// Every mount of bwrap's is so.
		case key == "noexec" && (e.Kind == view.Proc || e.Kind == view.Mqueue || e.Source == "/sys"):
			// These hold no programs.
		case key == "noexec" && e.Path == "/dev/shm", // memfd_create gives executable shared memory anyway.
			strings.HasSuffix(key, "atime"),
			slices.Contains(strings.Fields("suid dev private rprivate shared rshared sync async dirsync tmpcopyup"), key):
			b.skip(f)
		default:
			return refuseAny(f)
		}
		if err != nil {
			return invalid(fmt.Sprintf("%s: %v", f.name, err), "")
		}
	}
	return nil
}
