package gitguard

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/view"
	"github.com/cgrun/cgrun/internal/state/layout"
	"github.com/cgrun/cgrun/pkg/report"
)

// maxGuarded is how many submodules, and how many other worktrees, get mounts of their own.
// Any further ones are read-only.
const maxGuarded = 64

// protect makes path read-only if it is writable, and watches it.
func (g *Guard) protect(path string) hostfs.Resolved {
	p, err := g.Files.Resolve(path)
	g.pinSymlinks(p)
	if g.View.Access(p.Path) != view.Writable {
		return p
	}
	if errors.Is(err, fs.ErrPermission) {
		g.refuseDenied(filepath.Dir(p.Path))
	}
	// A directory that is a mount already, such as the project's own, is too
	// big to compare.
	_, mounted := g.View[p.Path]
	g.Watch(p.Path, !mounted || filepath.Base(p.Path) == "hooks")
	if p.Info != nil && !mounted {
		g.View.Add(view.Bind(view.ReadOnly, p))
	}
	return p
}

// isWritableByDefault reports whether path is writable only because a directory above it is.
// A path that the policy itself makes writable is watched, and otherwise left to the user.
func (g *Guard) isWritableByDefault(path string) bool {
	p, _ := g.Files.Resolve(path)
	if g.View[p.Path].Kind == view.Writable && (!p.IsDir() || slices.Contains(g.WritableDirs(), p.Path)) {
		g.protect(path)
		g.baseline.Exempt = append(g.baseline.Exempt, p.Path)
		return false
	}
	return g.View.Access(p.Path) == view.Writable
}

// pinSymlinks keeps the sandbox from replacing the symbolic links on the way to p. Each is to
// be mounted on itself, and the directories above it become mount points, which cannot be renamed.
func (g *Guard) pinSymlinks(p hostfs.Resolved) {
	g.WatchSymlinks(p)
	g.recordSymlinks(p)
	for _, symlink := range p.Symlinks {
		if g.View.Access(symlink.Path) != view.Writable || slices.Contains(g.baseline.Pinned, symlink.Path) {
			continue
		}
		g.baseline.Pinned = append(g.baseline.Pinned, symlink.Path)
		for dir, mount := filepath.Dir(symlink.Path), g.View.Covering(symlink.Path); dir != mount.Path; dir = filepath.Dir(dir) {
			g.View.Add(view.Entry{Kind: view.Writable, Path: dir, Source: dir})
		}
	}
}

func (g *Guard) recordSymlinks(p hostfs.Resolved) {
	for _, symlink := range p.Symlinks {
		g.baseline.Symlinks[symlink.Path] = symlink.Target
	}
}

// refuseDenied refuses the sandbox if a path that cannot be read is the user's own. An earlier
// sandbox may have removed its permissions to hide what is in it, and this one could restore them.
func (g *Guard) refuseDenied(path string) {
	if p, _ := g.Files.Resolve(path); p.Info != nil && hostfs.Owner(p.Info) == g.UID && g.View.Access(p.Path) == view.Writable {
		g.err = cmp.Or(g.err, error(fault.New(report.CodeUnsafe, fault.Git,
			fmt.Sprintf("cannot protect what is in %s: permission denied", path), "restore its permissions")))
	}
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
	g.pinSymlinks(p)
	switch {
	case p.Info == nil && g.View.Access(p.Path) == view.Writable:
		g.Watch(p.Path, false)
	case !p.IsDir():
		g.protect(name)
	}
}

// mountRepository makes mount points of a repository's directories, so that they cannot be renamed.
func (g *Guard) mountRepository(repo repository) {
	if repo.top == "" {
		return
	}
	g.protectDotGit(repo.top)
	if repo.common == "" {
		return
	}
	g.pinSymlinks(repo.own)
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
}

// protectSurvey protects all that a survey found. repos are the repositories that it started from.
func (g *Guard) protectSurvey(s *Survey, repos []repository) {
	for _, path := range s.Denied {
		g.refuseDenied(path)
	}
	for _, tree := range s.Trees {
		name := filepath.Join(tree.Top, ".git")
		p, _ := g.Files.Resolve(name)
		g.baseline.Trees[tree.Top] = tree.GitDir
		g.recordFile(name)
		g.recordSymlinks(p)
	}
	isOwn := func(dir string) bool {
		return slices.ContainsFunc(repos, func(repo repository) bool { return dir == repo.own.Path || dir == repo.common })
	}
	g.closeCrowdedDirs(s, isOwn)
	submodules := 0
	for _, dir := range s.GitDirs {
		g.baseline.GitDirs[dir] = true
		commands, strategy := RebaseFiles(dir)
		for _, path := range []string{filepath.Join(dir, "commondir"), filepath.Join(dir, "gitdir"), commands, strategy} {
			g.recordFile(path)
		}
		switch isWorktree := slices.Contains(s.GitDirs, MainGitDir(dir)); {
		case isOwn(dir):
			// In a worktree, git uses the directory's own hooks and configuration as soon as
			// commondir is gone, and a sandbox may have written that file.
			g.protectGitDir(dir)
			if isWorktree {
				g.protect(filepath.Join(dir, "gitdir"))
			}
		case isWorktree:
			g.protectOtherWorktree(dir)
		default:
			if submodules++; submodules > maxGuarded || g.options.ReadOnly {
				g.makeReadOnly(dir)
			}
			g.protectGitDir(dir)
		}
	}
}

func (g *Guard) makeReadOnly(dir string) {
	if p, _ := g.Files.Resolve(dir); p.IsDir() && g.View.Access(p.Path) == view.Writable {
		g.View.Add(view.Bind(view.ReadOnly, p))
	}
}

// closeCrowdedDirs makes a worktrees/ or modules/ read-only if it holds too much to protect
// piece by piece, or if it belongs to a work tree that the sandbox cannot write.
func (g *Guard) closeCrowdedDirs(s *Survey, isOwn func(string) bool) {
	for _, dir := range s.GitDirs {
		for _, name := range []string{"worktrees", "modules"} {
			parent := filepath.Join(dir, name)
			held := slices.DeleteFunc(slices.Clone(s.GitDirs), func(d string) bool { return !hostfs.Within(d, parent) })
			crowded := len(held) > maxGuarded || slices.ContainsFunc(s.Truncated, func(d string) bool { return hostfs.Within(d, parent) })
			unused := name == "modules" && len(held) > 0 && !slices.ContainsFunc(s.Trees, func(t Tree) bool {
				return t.GitDir == dir && g.View.Access(t.Top) != view.Hidden || hostfs.Within(t.GitDir, parent) && g.View.Access(t.Top) == view.Writable
			})
			if !crowded && !unused || g.View.Access(parent) != view.Writable {
				continue
			}
			g.makeReadOnly(parent)
			for _, own := range held {
				if isOwn(own) {
					g.View.Add(view.Entry{Kind: view.Writable, Path: own, Source: own})
				}
			}
		}
	}
}

func (g *Guard) protectGitDir(dir string) {
	g.protectHooks(filepath.Join(dir, "hooks"))
	g.protect(filepath.Join(dir, "commondir"))
	for _, name := range []string{"config", "config.worktree"} {
		path := filepath.Join(dir, name)
		p, _ := g.Files.Resolve(path)
		// Git saves a file by renaming another onto it, which fails on a mount point. But it
		// first follows a link, so a link to a copy is mounted over the read-only file.
		if g.protectConfig(path) && p.IsFile() && p.Path == path && !g.lacksGit {
			g.addCopy(path, true)
		}
		// That link is what a sandbox finds that is started within another.
		if shared := filepath.Dir(filepath.Dir(p.Path)); strings.HasPrefix(shared, "/run/"+layout.GitCopiesPrefix) && p.IsFile() {
			g.View.Show(p)
		}
	}
}

// protectConfig protects a configuration file, and reports whether it had to.
func (g *Guard) protectConfig(path string) bool {
	writable := g.isWritableByDefault(path)
	p := g.protect(path)
	if writable {
		g.recordConfig(p, p.Info != nil)
	}
	return writable
}

// protectOtherWorktree protects the git directory of a worktree other than the project.
func (g *Guard) protectOtherWorktree(own string) {
	top := worktreeOf(g.Files, own)
	// "git worktree remove" and "prune" go on deleting after a failure, so a mount would leave
	// half of a worktree. One that they can delete is only checked after the run.
	if top == "" || g.View.Access(top) == view.Writable {
		if p, _ := g.Files.Resolve(filepath.Join(own, "config.worktree")); g.View.Access(p.Path) == view.Writable {
			g.recordSymlinks(p)
			g.recordConfig(p, false)
		}
		return
	}
	g.protect(filepath.Join(own, "commondir"))
	g.protect(filepath.Join(own, "gitdir"))
	g.protectConfig(filepath.Join(own, "config.worktree"))
	// A worktree that the sandbox cannot see would look deleted to "git worktree prune", which
	// only asks whether its .git exists. So an empty one is made in the sandbox.
	name := filepath.Join(top, ".git")
	covering := g.View.Covering(name).Kind
	if g.View.Access(own) == view.Writable && (covering == "" || covering == view.Tmpfs || covering == view.Hidden) && g.Files.Exists(name) {
		g.View.Add(view.Entry{Kind: view.Dir, Path: name})
	}
}

// protectConfigured protects the files and directories that a repository's configuration names.
func (g *Guard) protectConfigured(repo repository) {
	for _, path := range repo.config.hooksPaths(g.Home.Path) {
		if repo.top != "" || filepath.IsAbs(path) {
			g.protectHooksPath(repo, path)
		}
	}
	for _, path := range repo.config.files(g.Home.Path) {
		g.protectConfig(path)
	}
}
