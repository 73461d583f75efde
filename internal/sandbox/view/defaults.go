package view

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/pkg/report"
)

// FallbackHome is the sandbox's home directory if the user's own cannot be covered
// with a tmpfs.
const FallbackHome = "/run/home"

func systemDirs() []string {
	return []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/opt", "/etc", "/nix/store"}
}

// AddDefaults builds the default view, with the policy's changes to it. commands
// are the programs that must be able to start. privateInEtc returns the files of
// /etc to hide; it is called as late as possible, so it may wait for a search.
func (b *Builder) AddDefaults(guard Guard, commands []string, privateInEtc func() []hostfs.Private) error {
	if b.dirErr != nil {
		return b.dirErr
	}
	if err := b.addSystem(); err != nil {
		return err
	}
	b.addPrivateDirs()
	b.ResolvePolicy()
	if err := b.addWorkingDir(); err != nil {
		return err
	}
	guard.Discover()
	if err := b.checkRootfs(); err != nil {
		return err
	}
	err := b.ApplyPolicy(func() error {
		err := guard.Protect()
		b.hideInEtc(privateInEtc())
		return err
	})
	if err != nil {
		return err
	}
	if err := cmp.Or(b.addCaches(), b.addState()); err != nil {
		return err
	}
	b.addToolchains()
	if b.policy.Rootfs == "" {
		err = b.showCommands(commands)
	}
	b.addSessionFiles()
	return err
}

func (b *Builder) showCommands(commands []string) error {
	b.showSymlinkedPrograms()
	for _, name := range commands {
		if err := b.showCommand(name); err != nil {
			return err
		}
	}
	return nil
}

func (b *Builder) hideInEtc(files []hostfs.Private) {
	for _, file := range files {
		// A mount below /etc is there because the policy asked for it, so it stays.
		if mount := b.View.Covering(file.Path); mount.Kind.IsBind() && hostfs.Within("/etc", mount.Path) {
			b.View.Add(Entry{Kind: Hidden, Path: file.Path, IsFile: !file.IsDir})
			b.Watch(file.Path, false)
		}
	}
}

func (b *Builder) addSystem() error {
	resolverFiles := []string{"/etc/resolv.conf", "/etc/hosts"}
	if b.policy.Rootfs != "" {
		if b.policy.HostNetwork {
			b.addHostFiles(resolverFiles)
		}
		return b.SetRoot(fault.Rootfs, fault.Rootfs.String(), b.expand(b.policy.Rootfs), ReadOnly)
	}
	// Runtimes count the processors in /sys, and these parts of /etc are often
	// links to /run or /var.
	paths := append(systemDirs(), "/sys/devices/system/cpu", "/etc/localtime", "/etc/ssl/certs")
	if b.policy.HostNetwork {
		paths = append(paths, resolverFiles...)
	}
	for _, path := range paths {
		if p, err := b.Files.Resolve(path); err == nil {
			b.View.Show(p)
		}
	}
	return nil
}

func (b *Builder) checkRootfs() error {
	if b.policy.Rootfs == "" {
		return nil
	}
	p, _ := b.Files.Resolve(b.expand(b.policy.Rootfs))
	return b.checkSymlinks(fault.Rootfs, b.policy.Rootfs, p)
}

// addHostFiles shows single files of the host in a root other than the host's.
func (b *Builder) addHostFiles(paths []string) {
	for _, path := range paths {
		if p, err := b.Files.Resolve(path); err == nil && p.IsFile() {
			b.View.Add(Entry{Kind: ReadOnly, Path: path, Source: p.Path, IsFile: true})
		}
	}
}

func (b *Builder) addPrivateDirs() {
	// Root gets a read-only /proc. It needs no capability to write /proc/sys, or
	// to change the mode of /proc's files for the whole host.
	b.View.Add(Entry{Kind: Proc, Path: "/proc", RemountReadOnly: b.UID == 0})
	b.View.Add(Entry{Kind: Dev, Path: "/dev"})
	b.View.Add(Entry{Kind: Tmpfs, Path: "/run"})
	b.View.Add(Entry{Kind: Tmpfs, Path: b.Home.Path, Mode: 0o700})
	b.View.AddSymlinks(b.Home)
	b.View.Add(Entry{Kind: Tmpfs, Path: "/tmp", Mode: 0o1777})
	b.View.Add(Entry{Kind: Tmpfs, Path: "/var/tmp", Mode: 0o1777})
	b.View.Add(Entry{Kind: Symlink, Path: "/var/run", Source: "../run"})
}

// chooseHome returns the first usable one of the caller's home, the account's
// home and FallbackHome.
func (b *Builder) chooseHome() hostfs.Resolved {
	p, home := b.accountHome, b.caller.Home
	if filepath.IsAbs(home) {
		p, _ = b.Files.Resolve(home)
	}
	// A system account's home is often / or /usr/sbin.
	if p.Path == "/" || p.Path == "/dev" || p.Path == "/proc" || filepath.Dir(p.Path) == "/usr" ||
		slices.Contains(systemDirs(), p.Path) || p.Info != nil && !p.IsDir() {
		return hostfs.Resolved{Path: FallbackHome}
	}
	return p
}

func (b *Builder) addWorkingDir() error {
	b.View.AddSymlinks(b.Dir)
	b.Distrust(b.Dir.Path)
	named := false
	for _, r := range b.rules {
		// A profile writes "." to mean the project, and does not expect a home directory.
		if r.Kind == ReadOnly && r.text == "." && b.isHome(r.Path) {
			return fault.New(report.CodeUnsafe, fault.Dir, fmt.Sprintf("the working directory %s is a home directory, whose keys the sandbox does not show unasked", r.Path),
				"run from a project's directory, or in place of "+fault.ReadOnly.Is(".")+" write "+fault.ReadOnly.ToPaste(r.Path))
		}
		named = named || r.Path == b.Dir.Path
	}
	if named {
		return nil
	}
	if what := b.WhyTooWide(b.Dir.Path); what != "" {
		return fault.New(report.CodeUnsafe, fault.Dir, fmt.Sprintf("the working directory %s is %s, which the sandbox does not make writable unasked", b.Dir.Path, what),
			"run from a project's directory, or add "+fault.Writable.Is(".")+" or "+fault.Tmpfs.Is("."))
	}
	b.View.Add(Bind(Writable, b.Dir))
	return nil
}

// WhyTooWide says what dir is if it holds more than a project, and otherwise
// returns "".
func (b *Builder) WhyTooWide(dir string) string {
	switch {
	case dir == "/":
		return "the root directory"
	case b.isHome(dir):
		return "a home directory"
	case hostfs.Within(b.Home.Path, dir), hostfs.Within(b.accountHome.Path, dir), dir == b.allHomes.Path:
		return "above a home directory"
	case b.View.isPrivate(dir), dir == "/dev/shm", dir == "/run/user", filepath.Dir(dir) == "/run/user":
		return "shared with other programs"
	case slices.Contains(systemDirs(), dir), dir == "/var", filepath.Dir(dir) == "/usr",
		hostfs.Within(dir, "/proc"), hostfs.Within(dir, "/sys"):
		return "a system directory"
	}
	return ""
}

func (b *Builder) isHome(dir string) bool {
	return dir != "/" && (dir == b.Home.Path || dir == b.accountHome.Path || dir == "/root" || filepath.Dir(dir) == b.allHomes.Path)
}
