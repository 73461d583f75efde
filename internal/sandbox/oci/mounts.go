package oci

import (
	"cmp"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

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
		mask(v, v.ResolveInRoot(path))
	}
	// The init sets this through /proc.
	if b.Attributes.OOMScoreAdj != nil && v.View["/proc"].RemountReadOnly {
		b.Attributes.OOMScoreAdj = nil
		b.skipIf(true, "process.oomScoreAdj")
	}
	return v.ApplyPolicy(protect)
}

// root returns the real path of the bundle's root on the host.
func (b *Bundle) root() string {
	p, _ := b.files.Resolve(hostfs.Abs(b.dir, b.config.Root.Path))
	return p.Path
}

// mask hides path, if the sandbox has anything there.
func mask(v *view.Builder, path string) {
	if v.View.Covering(path).Kind == view.Hidden {
		return
	}
	_, isDevice := standardDevices()[path]
	if p := v.HostFileAt(path); p.Info != nil || isDevice {
		v.View.RemoveTree(path)
		v.View.Add(view.Entry{Kind: view.Hidden, Path: path, IsFile: isDevice || !p.IsDir()})
	}
}

func bindsHost(m specs.Mount) bool {
	return m.Type == "bind" || slices.Contains(m.Options, "bind") || slices.Contains(m.Options, "rbind")
}

// distrustVolumes marks what an earlier run of the bundle could have written.
func (b *Bundle) distrustVolumes(v *view.Builder) {
	for _, m := range b.config.Mounts {
		if bindsHost(m) && !slices.Contains(m.Options, "ro") && !slices.Contains(m.Options, "rro") {
			source, _ := b.files.Resolve(hostfs.Abs(b.dir, m.Source))
			v.Distrust(source.Path)
		}
	}
}

// makeReadOnly makes path, and every mount below it, read-only.
func makeReadOnly(v *view.Builder, path string) {
	p, covering := v.HostFileAt(path), v.View.Covering(path)
	if p.Info != nil && covering.Path != path && covering.Kind != view.ReadOnly {
		v.View.Add(view.Entry{Kind: view.ReadOnly, Path: path, Source: p.Path, IsFile: !p.IsDir()})
	}
	for below, e := range v.View {
		if hostfs.Within(below, path) && e.Kind == view.Writable && !e.Devices {
			e.Kind = view.ReadOnly
		} else if hostfs.Within(below, path) && e.Kind.IsMount() && !e.Kind.IsBind() {
			e.RemountReadOnly = true
		}
		v.View[below] = e
	}
}

func (b *Bundle) addMount(v *view.Builder, m specs.Mount) error {
	e := view.Entry{Path: v.ResolveInRoot(m.Destination)}
	name := "mounts[" + m.Destination + "]"
	if err := cmp.Or(refuseIf(len(m.UIDMappings) > 0, name+".uidMappings"), refuseIf(len(m.GIDMappings) > 0, name+".gidMappings")); err != nil {
		return err
	}
	switch isBind := bindsHost(m); {
	case e.Path == "/proc" && m.Type == "proc" && !isBind:
		e.Kind = view.Proc
	case e.Path == "/dev" && m.Type == "tmpfs":
		e.Kind = view.Dev
	case e.Path == "/dev/pts" && m.Type == "devpts":
		// bwrap's /dev includes this mount, with these options.
		for _, option := range m.Options {
			b.skipIf(!among(option, "rw nosuid noexec newinstance ptmxmode=0666 ptmxmode=666 mode=0620 mode=620"), name+" option "+option)
		}
		return nil
	case e.Path == "/", e.Path == "/proc", e.Path == "/dev":
		return invalid(fmt.Sprintf("%s would replace the sandbox's own %s", name, e.Path), "remove it from config.json")
	case isBind:
		if err := b.takeSource(v, &e, name, m.Source); err != nil {
			return err
		}
	case m.Type == "tmpfs":
		e.Kind, e.Mode = view.Tmpfs, 0o1777
	case m.Type == "mqueue":
		e.Kind = view.Mqueue
	case (m.Type == "cgroup" || m.Type == "cgroup2") && b.host.HasCgroup && !lacksMountPoint(v, e.Path):
		e.Kind = view.Cgroup
		b.skipIf(!slices.Contains(m.Options, "ro"), "writing to "+name)
	default:
		// bwrap cannot mount this type, and a bind of the host's would show too much.
		b.skipIf(true, name+" of type "+m.Type)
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
	if e.Kind.IsBind() && slices.Contains(m.Options, "bind") && !slices.Contains(m.Options, "rbind") {
		b.hideSubmounts(v, e)
	}
	return nil
}

// lacksMountPoint reports whether path is absent from a bind of the host's, such as
// /sys, in which it cannot be created.
func lacksMountPoint(v *view.Builder, path string) bool {
	parent := v.View.Covering(path)
	return parent.Kind.IsBind() && parent.Path != "/" && v.HostFileAt(path).Info == nil
}

// takeSource makes e a bind of the host's path source.
func (b *Bundle) takeSource(v *view.Builder, e *view.Entry, name, source string) error {
	p, err := b.files.Resolve(hostfs.Abs(b.dir, source))
	if err != nil || p.Info == nil {
		return invalid(fmt.Sprintf("%s: cannot reach its source %s", name, p.Path), "")
	}
	if path, untrusted := v.UntrustedSymlink(p); untrusted {
		return refusal(report.CodeUnsafe, fmt.Sprintf("%s: the container could have made the link %s", name, path), "name the source itself")
	}
	e.Kind, e.Source, e.IsFile, e.AllowsMountPoints = view.Writable, p.Path, !p.IsDir(), true
	_, e.Devices = standardDevices()[p.Path]
	b.skipIf(p.Info.Mode()&fs.ModeDevice != 0 && !e.Devices, "access to the device at "+name)
	return nil
}

// hideSubmounts covers the host's mounts below a bind that was not to be recursive.
// Every bind that bwrap makes is recursive.
func (b *Bundle) hideSubmounts(v *view.Builder, bind view.Entry) {
	// Parents sort first, and hiding one hides all that is below it.
	for _, point := range slices.Sorted(slices.Values(b.host.MountPoints)) {
		if point != bind.Source && hostfs.Within(point, bind.Source) {
			mask(v, filepath.Join(bind.Path, strings.TrimPrefix(point, bind.Source)))
		}
	}
}
