package view

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/pkg/report"
)

// packageCaches are the directories in home, other than .cache, in which package managers
// keep their downloads. None of them is a directory that also has a tool's settings.
func packageCaches() []string {
	return []string{
		".npm", ".local/share/pnpm/store", ".yarn/berry/cache", ".bun/install/cache",
		"go/pkg", ".cargo/registry", ".cargo/git", ".m2/repository", ".gradle/caches", ".gradle/wrapper",
	}
}

// addCaches gives each working directory caches of its own. A build cache holds
// code that later runs execute, so a shared one would let one project attack another.
func (b *Builder) addCaches() error {
	if !b.policy.Cache || b.View[b.Home.Path].Kind != Tmpfs || b.Home.Path == FallbackHome {
		return nil
	}
	owner := b.owner()
	for _, name := range append(packageCaches(), ".cache") {
		path, source := filepath.Join(b.Home.Path, name), owner.PackageCache(b.Dir.Path, name)
		if name == ".cache" {
			source = owner.ProjectCache(b.Dir.Path)
		}
		// Whatever else the view has here, such as the user's real cache, was asked for.
		if onHost, _ := b.Files.Resolve(path); b.View.Covering(path).Path != b.Home.Path || b.View[onHost.Path].fromPolicy {
			continue
		}
		if err := b.keep(fault.Cache, path, source); err != nil {
			return err
		}
	}
	return nil
}

// addState gives each working directory its own version of the policy's state directories.
func (b *Builder) addState() error {
	for _, text := range b.policy.State {
		refuse := func(why, remedy string) error {
			return fault.New(report.CodeInvalid, fault.State, fault.State.Is(text)+": "+why, remedy)
		}
		variable, dir := splitState(text)
		name, inHome := b.belowHome(dir)
		path := filepath.Join(b.Home.Path, name)
		if variable != "" {
			b.Variables = append(b.Variables, variable+"="+path)
		}
		onHost, _ := b.Files.Resolve(path)
		switch {
		case b.Home.Path == FallbackHome:
			return refuse("the user has no home directory of their own", "set HOME")
		case !inHome:
			return refuse("not a directory below the home directory "+b.Home.Path, "")
		case onHost.Info != nil && !onHost.IsDir():
			return refuse("only a directory can be kept", "name the directory that the file is in")
		case onHost.Path == b.Dir.Path, b.View[onHost.Path].fromPolicy:
			continue
		case onHost.Info == nil && b.View.Access(onHost.Path) == ReadOnly:
			return refuse(onHost.Path+" is absent from a read-only directory", "create it first")
		}
		if err := b.keep(fault.State, path, b.owner().ProjectState(b.Dir.Path, name)); err != nil {
			return err
		}
	}
	return nil
}

// splitState reads DIR or NAME=DIR.
func splitState(text string) (variable, dir string) {
	if variable, dir, ok := strings.Cut(text, "="); ok && !strings.ContainsAny(variable, "/~.") {
		return variable, dir
	}
	return "", text
}

// belowHome returns a path of the policy as a name relative to the home directory.
func (b *Builder) belowHome(text string) (name string, ok bool) {
	path := filepath.Clean(b.expand(text))
	// A shell has replaced "~" by $HOME, which may lead through a link.
	for _, home := range []string{b.Home.Path, filepath.Clean(b.caller.Home)} {
		if name, ok = strings.CutPrefix(path, home+"/"); ok {
			return name, true
		}
	}
	return "", false
}

// keep mounts source, a directory of cgrun's that is made on demand, at path in home.
func (b *Builder) keep(field fault.Field, path, source string) error {
	p, err := b.Files.Resolve(source)
	if err != nil {
		return fault.New(report.CodeFailed, field, fmt.Sprintf("%s: %v", field, err), "")
	}
	if symlink, ok := b.UntrustedSymlink(p); ok {
		return fault.New(report.CodeUnsafe, field,
			fmt.Sprintf("%s: the link %s is in a directory that a sandbox may write", field, symlink), "remove the link")
	}
	b.require(p, field)
	b.View.Add(Entry{Kind: Writable, Path: path, Source: p.Path, AllowsMountPoints: true, CreatedLater: true})

	// A file that the policy shows below path is often a link to the user's dotfiles. The link
	// cannot be made again in a directory that lasts, so the file is mounted in its place.
	for _, r := range b.rules {
		name, inHome := b.belowHome(r.text)
		named := filepath.Join(b.Home.Path, name)
		if inHome && named != path && hostfs.Within(named, path) && r.Kind.IsBind() && b.View[r.Path].fromPolicy {
			e := b.View[r.Path]
			e.Path = named
			b.View[named] = e
		}
	}
	return nil
}

// makeRoomForSymlinks puts a tmpfs under each symbolic link that lies deep in a kept directory,
// such as those of a program that is installed among its own state.
func (b *Builder) makeRoomForSymlinks() {
	for _, e := range b.View.Sorted() {
		dir := filepath.Dir(e.Path)
		if kept := b.View.Covering(dir); e.Kind == Symlink && kept.CreatedLater && kept.AllowsMountPoints && kept.Path != dir {
			b.View.Add(Entry{Kind: Tmpfs, Path: dir})
		}
	}
}
