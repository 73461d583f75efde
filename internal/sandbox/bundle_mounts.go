package sandbox

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cgrun/cgrun/internal/config/units"
)

// buildBundle lays out a bundle's file system, and the caller's changes to it.
func (l *layout) buildBundle(b *bundle, c *container) error {
	access := writable
	if b.Root.Readonly {
		access = readOnly
	}
	if err := l.view.addImage("--bundle: root.path", from(b.dir, b.Root.Path), access); err != nil {
		return err
	}
	if access == writable {
		l.untrusted = append(l.untrusted, b.root())
	}
	rules, err := l.locateRules()
	if err != nil {
		return err
	}
	l.distrustVolumes(b)
	// The init needs these two, whether or not the bundle does.
	l.view.add(entry{kind: procfs, path: "/proc"})
	l.view.add(entry{kind: devices, path: "/dev"})
	for _, m := range b.Mounts {
		if err := l.addMount(b, m, c); err != nil {
			return err
		}
	}
	if cwd := l.inRoot(b.Process.Cwd); cwd != "/" {
		l.view.add(entry{kind: plainDir, path: cwd})
	}
	for _, path := range b.Linux.ReadonlyPaths {
		l.makeReadOnly(l.inRoot(path))
	}
	for _, path := range b.Linux.MaskedPaths {
		path = l.inRoot(path)
		if p := l.view.behind(path); p.info != nil {
			l.view.dropBelow(path)
			l.view.add(entry{kind: hidden, path: path, isFile: !p.isDir()})
		}
	}
	if len(c.unapplied) > 0 {
		l.warnings = append(l.warnings, "--bundle: not applied, at no cost to isolation: "+strings.Join(c.unapplied, "; "))
	}
	guardGit := func(rules []rule) error { return (&guard{layout: l}).repositories(repository{}, rules) }
	for _, step := range []func([]rule) error{l.addGrants, l.addRestrictions, guardGit, l.addLinkedRules} {
		if err == nil {
			err = step(rules)
		}
	}
	return err
}

func bindsHost(m specs.Mount) bool {
	return m.Type == "bind" || slices.Contains(m.Options, "bind") || slices.Contains(m.Options, "rbind")
}

// distrustVolumes notes what an earlier run of the bundle could write.
func (l *layout) distrustVolumes(b *bundle) {
	for _, m := range b.Mounts {
		if bindsHost(m) && !slices.Contains(m.Options, "ro") && !slices.Contains(m.Options, "rro") {
			source, _ := locate(from(b.dir, m.Source))
			l.untrusted = append(l.untrusted, source.path)
		}
	}
}

// inRoot follows the links of the bundle's root, never leaving it.
func (l *layout) inRoot(path string) string {
	root, path := l.view["/"].source, filepath.Join("/", path)
	if l.view.covering(path).path != "/" {
		return path
	}
	if host, err := securejoin.SecureJoin(root, path); err == nil {
		return filepath.Join("/", strings.TrimPrefix(host, root))
	}
	return path
}

// behind returns the host's file that the sandbox will have at path. The
// host's /proc stands in for the sandbox's, which has the same files.
func (v view) behind(path string) place {
	var p place
	if e := v.covering(path); e.kind.isBind() {
		p, _ = locate(e.onHost(path))
	} else if e.kind == procfs {
		p, _ = locate(path)
	} else if e.path == path {
		p, _ = locate("/")
	}
	return p
}

// dropBelow removes what a later mount on path would cover.
func (v view) dropBelow(path string) {
	for below := range v {
		if within(below, path) {
			delete(v, below)
		}
	}
}

func (l *layout) makeReadOnly(path string) {
	p, covering := l.view.behind(path), l.view.covering(path)
	if p.info != nil && covering.path != path && covering.kind != readOnly {
		l.view.add(entry{kind: readOnly, path: path, source: p.path, isFile: !p.isDir()})
	}
	for below, e := range l.view {
		if within(below, path) && e.kind == writable {
			e.kind = readOnly
		} else if within(below, path) && e.kind.isMount() && !e.kind.isBind() && e.kind != devices {
			e.sealed = true
		}
		l.view[below] = e
	}
}

func (l *layout) addMount(b *bundle, m specs.Mount, c *container) error {
	e := entry{path: l.inRoot(m.Destination)}
	name := "mounts[" + m.Destination + "]"
	if err := insist(field{name + ".uidMappings", len(m.UIDMappings)+len(m.GIDMappings) > 0}); err != nil {
		return err
	}
	switch isBind := bindsHost(m); {
	case e.path == "/proc" && m.Type == "proc" && !isBind:
		e.kind = procfs
	case e.path == "/dev" && m.Type == "tmpfs", e.path == "/dev/pts" && m.Type == "devpts":
		return nil // bwrap's own /dev has both.
	case e.path == "/", e.path == "/proc", e.path == "/dev":
		return refuse(fmt.Sprintf("--bundle: %s would replace the sandbox's own %s", name, e.path), "remove it from config.json")
	case isBind:
		source, err := locate(from(b.dir, m.Source))
		if err != nil || source.info == nil {
			return refuse(fmt.Sprintf("--bundle: %s: cannot reach its source %s", name, source.path), "")
		}
		if path, linked := l.untrustedLink(source); linked {
			return refuse(fmt.Sprintf("--bundle: %s: the container could have made the link %s", name, path), "name the source itself")
		}
		e.kind, e.source, e.isFile, e.grows = writable, source.path, !source.isDir(), true
	case m.Type == "tmpfs":
		e.kind, e.mode = tmpfs, 0o1777
	case m.Type == "mqueue":
		e.kind = mqueue
	default:
		// bwrap cannot mount it, and the host's would show too much.
		c.skip(field{name + " of type " + m.Type, true})
		if m.Type == "sysfs" {
			l.view.add(entry{kind: tmpfs, path: e.path, sealed: true})
		}
		return nil
	}
	if err := e.takeOptions(name, m.Options, c); err != nil {
		return err
	}
	l.view.dropBelow(e.path)
	l.view.add(e)
	return nil
}

func (e *entry) takeOptions(name string, options []string, c *container) error {
	for _, option := range options {
		key, value, _ := strings.Cut(option, "=")
		f := field{name + " option " + option, true}
		var err error
		switch {
		case (key == "ro" || key == "rro") && e.kind.isBind():
			e.kind, e.grows = readOnly, false
		case key == "ro" || key == "rro":
			e.sealed = true
		case key == "mode" && e.kind == tmpfs:
			var mode uint64
			mode, err = strconv.ParseUint(value, 8, 12)
			e.mode = fs.FileMode(mode)
		case key == "size" && e.kind == tmpfs:
			e.size, err = units.ParseSize(value)
		case slices.Contains(strings.Fields("bind rbind rw nosuid nodev rnosuid rnodev exec defaults slave rslave relatime"), key):
			// Every mount of bwrap's is so.
		case key == "noexec" && (e.kind == procfs || e.kind == mqueue || e.source == "/sys"):
			// These hold no programs.
		case key == "noexec" && e.path == "/dev/shm", // memfd_create gives executable shared memory anyway.
			strings.HasSuffix(key, "atime"),
			slices.Contains(strings.Fields("suid dev private rprivate shared rshared sync async dirsync tmpcopyup"), key):
			c.skip(f)
		default:
			return insist(f)
		}
		if err != nil {
			return refuse(fmt.Sprintf("--bundle: %s: %v", f.name, err), "")
		}
	}
	return nil
}
