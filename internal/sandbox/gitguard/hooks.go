package gitguard

import (
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/view"
)

// IsHookName reports whether git could run a file of this name in a directory of hooks.
func IsHookName(name string) bool {
	if strings.Contains(name, ".") {
		return false
	}
	first, _, _ := strings.Cut(name, "-")
	return slices.Contains(strings.Fields("applypatch commit fsmonitor p4 post pre prepare proc push reference sendemail update"), first)
}

// huskyDir returns the directory of the user's scripts if dir is the one that Husky generates,
// whose hooks only call those. Otherwise it returns "".
func huskyDir(dir string) string {
	if above := filepath.Dir(dir); filepath.Base(dir) == "_" && filepath.Base(above) == ".husky" {
		return above
	}
	return ""
}

// protectHooks protects a directory of hooks, and the scripts that they link to.
func (g *Guard) protectHooks(dir string) {
	if g.isWritableByDefault(dir) {
		p := g.protect(dir)
		g.recordHooks(p, g.View.Access(p.Path) != view.Writable)
		g.protectHusky(p)
	}
	p, _ := g.Files.Resolve(dir)
	g.pinSymlinks(p)
	for _, hook := range g.Files.List(p.Path, maxListed) {
		if path := filepath.Join(p.Path, hook.Name()); hook.Type() == fs.ModeSymlink {
			if script := g.protect(path); script.Info == nil && g.View.Access(script.Path) == view.Writable {
				g.baseline.AbsentScripts = append(g.baseline.AbsentScripts, script.Path)
			}
		}
	}
}

// protectHusky protects Husky's scripts, if p is its generated directory. "npm install"
// writes that directory again and fails if it cannot, so the sandbox gets a copy.
func (g *Guard) protectHusky(p hostfs.Resolved) {
	scripts := huskyDir(p.Path)
	switch {
	case scripts == "" || g.View.Access(scripts) != view.Writable:
	case p.IsDir():
		g.protectHooks(scripts)
		if source := g.addCopy(p.Path, false); source != "" {
			g.View.Add(view.Entry{Kind: view.Writable, Path: p.Path, Source: source, CreatedLater: true})
		}
	default:
		above, _ := g.Files.Resolve(scripts)
		g.recordHooks(above, false)
	}
}

// protectHooksPath protects the directory that core.hooksPath names. A relative one also exists
// in each other worktree, where a mount would leave "git worktree remove" half done.
func (g *Guard) protectHooksPath(repo repository, path string) {
	g.protectHooks(hostfs.Abs(repo.top, path))
	if !filepath.IsLocal(path) || repo.common == "" {
		return
	}
	for _, dir := range []string{path, huskyDir(filepath.Clean(path))} {
		if dir == "" {
			continue
		}
		g.baseline.WorktreeHooks = append(g.baseline.WorktreeHooks, WorktreeHooks{repo.common, repo.top, dir})
		for top, gitDir := range g.baseline.Trees {
			if top == repo.top || gitDir != repo.common && MainGitDir(gitDir) != repo.common {
				continue
			}
			if p, _ := g.Files.Resolve(filepath.Join(top, dir)); g.View.Access(p.Path) == view.Writable {
				g.recordSymlinks(p)
				g.recordHooks(p, false)
			}
		}
	}
}
