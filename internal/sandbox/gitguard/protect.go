package gitguard

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/view"
	"github.com/cgrun/cgrun/pkg/report"
)

const (
	// maxGuarded is how many submodules, and how many other worktrees, get
	// mounts of their own. With more, their whole directory is read-only.
	maxGuarded = 16
	// maxListed bounds what is read of one directory that a sandbox can fill.
	maxListed = 500
)

// protect makes path read-only if it is writable, and watches it.
func (g *Guard) protect(path string) hostfs.Resolved {
	p, err := g.Files.Resolve(path)
	g.WatchSymlinks(p)
	if g.View.Access(p.Path) != view.Writable {
		return p
	}
	g.checkPermission(filepath.Dir(p.Path), err)
	// A directory that is a mount already, such as the project's own, is too
	// big to compare.
	_, mounted := g.View[p.Path]
	g.Watch(p.Path, !mounted || filepath.Base(p.Path) == "hooks")
	if p.Info != nil && !mounted {
		g.View.Add(view.Bind(view.ReadOnly, p))
	}
	return p
}

// checkPermission refuses the sandbox if err says that one of the user's own
// directories cannot be read. An earlier sandbox may have removed its permissions
// to hide what is in it, and this one could restore them.
func (g *Guard) checkPermission(dir string, err error) {
	if g.err != nil || !errors.Is(err, fs.ErrPermission) {
		return
	}
	if p, _ := g.Files.Resolve(dir); p.Info != nil && hostfs.Owner(p.Info) == g.UID {
		g.err = fault.New(report.CodeUnsafe, fault.Git, fmt.Sprintf("cannot protect what is in %s: %v", dir, err), "restore the directory's permissions")
	}
}

// listGuarded returns the entries of a directory that holds things to protect.
func (g *Guard) listGuarded(dir string) []fs.DirEntry {
	entries, err := g.Files.ReadDir(dir, maxListed)
	if g.View.Access(dir) == view.Writable {
		g.checkPermission(dir, err)
	}
	return entries
}

// protectDotGit protects the name .git in top.
func (g *Guard) protectDotGit(top string) {
	if g.View.Access(top) == view.Writable {
		// A sandbox could break .git and create a HEAD beside it. git would then take
		// top for a bare repository, and read a configuration that the sandbox wrote.
		g.Watch(filepath.Join(top, "HEAD"), false)
	}
	name := filepath.Join(top, ".git")
	p, _ := g.Files.Resolve(name)
	g.WatchSymlinks(p)
	switch {
	case p.Info == nil && g.View.Access(p.Path) == view.Writable:
		g.Watch(p.Path, false)
	case !p.IsDir():
		g.protect(name)
	}
}

func (g *Guard) protectRepository(repo repository) {
	if repo.top == "" {
		return
	}
	g.protectDotGit(repo.top)
	if repo.common == "" {
		return
	}
	g.WatchSymlinks(repo.own)
	for _, dir := range slices.Compact([]string{repo.common, repo.own.Path}) {
		if g.View.Access(dir) != view.Writable {
			continue
		}
		g.Watch(dir, false)
		if g.options.ReadOnly {
			g.View.Add(view.Entry{Kind: view.ReadOnly, Path: dir, Source: dir})
		} else {
			g.View.Add(view.Entry{Kind: view.Writable, Path: dir, Source: dir})
		}
	}
	g.protectGitDir(repo.common)
	if repo.own.Path != repo.common {
		// A sandbox may have written the commondir file. Once that is removed, git
		// uses this directory's own hooks and configuration again.
		g.protectGitDir(repo.own.Path)
		g.protectWorktreeDir(repo.own.Path)
	}
	for _, dir := range repo.config.hooks {
		g.protectHooks(hostfs.Abs(repo.top, dir))
	}
	for _, path := range repo.config.includes {
		g.protect(path)
	}
	g.protectOtherWorktrees(repo)
	g.protectSubmodules(repo.own.Path)
}

func (g *Guard) protectGitDir(dir string) {
	g.protectHooks(filepath.Join(dir, "hooks"))
	for _, name := range []string{"config", "config.worktree", "commondir"} {
		g.protect(filepath.Join(dir, name))
	}
}

func (g *Guard) protectWorktreeDir(dir string) {
	for _, name := range []string{"commondir", "gitdir", "config.worktree"} {
		g.protect(filepath.Join(dir, name))
	}
}

// protectHooks protects a directory of hooks, and the scripts that they link to.
func (g *Guard) protectHooks(dir string) {
	p := g.protect(dir)
	// Husky's hooks only call those of the directory above, which are tracked
	// files that a checkout must be able to write.
	if above := filepath.Dir(p.Path); filepath.Base(p.Path) == "_" && filepath.Base(above) == ".husky" {
		g.Watch(above, true)
	}
	for _, hook := range g.Files.List(p.Path, maxListed) {
		if hook.Type() == fs.ModeSymlink {
			g.protect(filepath.Join(p.Path, hook.Name()))
		}
	}
}

// protectOtherWorktrees protects the repository's other worktrees. One that the sandbox
// cannot see would look deleted to "git worktree prune", which only asks
// whether its .git exists; so an empty one is made in the sandbox.
func (g *Guard) protectOtherWorktrees(repo repository) {
	dir := filepath.Join(repo.common, "worktrees")
	if g.View.Access(dir) == view.Hidden {
		return
	}
	entries := g.listGuarded(dir)
	tooMany := len(entries) > maxGuarded
	if tooMany && g.View.Access(dir) == view.Writable {
		g.View.Add(view.Entry{Kind: view.ReadOnly, Path: dir, Source: dir})
		if hostfs.Within(repo.own.Path, dir) {
			g.View.Add(view.Entry{Kind: view.Writable, Path: repo.own.Path, Source: repo.own.Path})
		}
	}
	for _, e := range entries {
		own := filepath.Join(dir, e.Name())
		if own == repo.own.Path || !e.IsDir() {
			continue
		}
		g.protectWorktreeDir(own)
		top := g.worktreeOf(own)
		name := filepath.Join(top, ".git")
		switch covering := g.View.Covering(filepath.Join("/", name)).Kind; {
		case top == "":
		case covering == view.Writable:
			g.protectDotGit(top)
		case !tooMany && (covering == "" || covering == view.Tmpfs || covering == view.Hidden) && g.Files.Exists(name):
			g.View.Add(view.Entry{Kind: view.Dir, Path: name})
		}
	}
}

// protectSubmodules protects the repositories in modules/, which "git status" enters.
func (g *Guard) protectSubmodules(gitDir string) {
	root := filepath.Join(gitDir, "modules")
	if g.View.Access(root) == view.Hidden {
		return
	}
	var modules []string
	// A directory too full to list may hold a submodule that was not seen.
	queue, truncated := []string{root}, false
	for seen := 0; len(queue) > 0 && seen < maxListed; seen++ {
		dir := queue[0]
		queue = queue[1:]
		// A submodule is recognised by its config alone, since a sandbox can remove all
		// the rest. A new config in a directory above would end the search too early,
		// so those directories are watched for one.
		config, _ := g.Files.Resolve(filepath.Join(dir, "config"))
		if config.IsFile() && dir != root {
			modules, queue = append(modules, dir), append(queue, filepath.Join(dir, "modules"))
			continue
		}
		if config.Info == nil && dir != root && g.View.Access(dir) == view.Writable {
			g.Watch(config.Path, false)
		}
		// A submodule's name may have slashes in it.
		entries := g.listGuarded(dir)
		truncated = truncated || len(entries) == maxListed
		for _, e := range entries {
			if e.IsDir() {
				queue = append(queue, filepath.Join(dir, e.Name()))
			}
		}
	}
	if (len(modules) > maxGuarded || len(queue) > 0 || truncated) && g.View.Access(root) == view.Writable {
		g.View.Add(view.Entry{Kind: view.ReadOnly, Path: root, Source: root})
	}
	for _, dir := range modules {
		g.protectGitDir(dir)
		if top := g.submoduleTop(dir); top != "" && g.View.Access(top) == view.Writable {
			g.Watch(filepath.Join(top, ".git"), false)
		}
	}
}
