// Package view turns a sandbox's policy into the list of its mounts.
//
// Make a [Builder] with [New], fill it with [Builder.AddDefaults] or from an OCI
// bundle, and call [Builder.Finish]. The package changes nothing on the host, and
// reads it only through the hostfs.Files that it is given.
//
// One rule shapes most of the code: whatever an earlier sandbox could have
// written, such as a symbolic link in the project, must never make this sandbox
// see more.
package view

import (
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/pkg/report"
)

// Policy is the part of a sandbox's policy that concerns files.
type Policy struct {
	ReadOnly, Writable, Hidden, Tmpfs []string
	State                             []string
	Cache, Toolchains                 bool
	Rootfs                            string
	// HostNetwork makes the host's resolver settings visible.
	HostNetwork bool
}

// Caller describes the user whom the sandbox runs as.
type Caller struct {
	UID int
	// Home is what "~" stands for. If it is not absolute, AccountHome is used.
	Home string
	// AccountHome is the home directory in the user's account.
	AccountHome string
	// CurrentDir is the calling process's directory, spelled as in $PWD.
	CurrentDir string
	// SearchPath is the command's PATH.
	SearchPath string
	// Environ has the variables of the calling process. It is nil if the sandbox runs
	// as another user, to whom they do not apply.
	Environ []string
}

// lookup returns the value of a variable, or "".
func lookup(environ []string, name string) string {
	for _, entry := range environ {
		if key, value, _ := strings.Cut(entry, "="); key == name {
			return value
		}
	}
	return ""
}

// A MissingDir is a directory that the view needs and the host lacks. Path has no
// symbolic link in it.
type MissingDir struct {
	Path string
	// Field is the part of the policy that needs it.
	Field fault.Field
}

// A Guard protects the git repositories in a view.
type Guard interface {
	// Discover finds the working directory's repository. It is called before the
	// policy's paths are applied, so that it can mark directories as untrusted.
	Discover()
	// Protect is called after the policy's paths are applied.
	Protect() error
}

// A Builder is a view under construction.
type Builder struct {
	Files hostfs.Files
	UID   int
	// Dir is the working directory and Home is the user's home, both on the host.
	Dir, Home hostfs.Resolved

	View View
	// Watched lists the paths to compare before and after the run.
	Watched []Watched
	// Missing lists the host's directories that must be created before the launch.
	Missing  []MissingDir
	Warnings []string
	// Variables, each NAME=VALUE, tell programs where their toolchains and their state are.
	Variables []string

	policy Policy
	caller Caller
	// accountHome and allHomes are Caller.AccountHome and /home.
	accountHome, allHomes hostfs.Resolved
	rules                 []rule
	// untrusted lists the directories that an earlier sandbox could have written.
	untrusted []string
	dirErr    error
}

// New returns a builder with an empty view, for a command that works in the
// absolute directory dir. The policy must have passed Validate.
func New(files hostfs.Files, policy Policy, caller Caller, dir string) *Builder {
	b := &Builder{Files: files, UID: caller.UID, View: View{}, policy: policy, caller: caller}
	b.accountHome, _ = files.Resolve(caller.AccountHome)
	b.allHomes, _ = files.Resolve("/home")
	b.Home = b.chooseHome()
	b.Dir, b.dirErr = files.Resolve(dir)
	if b.dirErr == nil && b.Dir.Info == nil {
		b.dirErr = syscall.ENOENT
	} else if b.dirErr == nil && !b.Dir.IsDir() {
		b.dirErr = syscall.ENOTDIR
	}
	if b.dirErr != nil {
		b.dirErr = fault.New(report.CodeInvalid, fault.Dir, fmt.Sprintf("cannot enter the working directory %q: %v", dir, b.dirErr), "")
	}
	return b
}

// AddScratch makes a directory writable that need not exist until the launch.
func (b *Builder) AddScratch(dir string) {
	p, _ := b.Files.Resolve(dir)
	b.View.Add(Entry{Kind: Writable, Path: p.Path, Source: p.Path, CreatedLater: true})
	b.View.AddSymlinks(p)
}

// A Watched path is compared before and after the run. A mount alone is not
// enough: it cannot cover a path that is absent, and the kernel detaches it if
// the host replaces the file.
type Watched struct {
	Path string
	// Deep includes everything below a directory.
	Deep bool
}

// Watch adds a path to b.Watched.
func (b *Builder) Watch(path string, deep bool) {
	if w := (Watched{path, deep}); !slices.Contains(b.Watched, w) {
		b.Watched = append(b.Watched, w)
	}
}

// WatchSymlinks watches the symbolic links on the way to p that the sandbox can
// replace. They cannot be protected, since bwrap cannot mount on a symbolic link.
func (b *Builder) WatchSymlinks(p hostfs.Resolved) {
	for _, symlink := range p.Symlinks {
		if b.View.Access(symlink.Path) == Writable {
			b.Watch(symlink.Path, false)
		}
	}
}

// Replaceable lists the mounts whose source or mount point another sandbox could
// replace between now and the launch.
func (b *Builder) Replaceable() []Entry {
	return slices.DeleteFunc(b.View.Sorted(), func(e Entry) bool {
		exposed := b.View.parent(e.Path).Kind == Writable || b.isUntrusted(e.Path) || e.Kind.IsBind() && b.isUntrusted(e.Source)
		return !exposed || !e.Kind.IsMount() || e.Kind == OwnFile
	})
}
