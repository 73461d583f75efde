package gitguard

import (
	"fmt"
	"path/filepath"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/view"
)

// A repository is a git work tree and the directories behind it. All are real
// paths, and the zero value is no repository.
type repository struct {
	// top holds the name .git.
	top string
	// own is the git directory, and common the one with the objects, the hooks
	// and the configuration. They differ in a linked worktree.
	own    hostfs.Resolved
	common string
	// trusted means that the directories belong to this work tree, and so may
	// be shown.
	trusted bool
	config  gitConfig
}

// findRepository looks upward from the working directory as git does, but not
// as far as a home directory, and not in directories of other users.
func (g *Guard) findRepository() repository {
	for top := g.Dir.Path; ; top = filepath.Dir(top) {
		info, err := g.Files.Lstat(filepath.Join(top, ".git"))
		if top != g.Dir.Path && (g.WhyTooWide(top) != "" || err == nil && hostfs.Owner(info) != g.UID) {
			return repository{config: g.readGitConfig(repository{})}
		}
		if err == nil {
			g.Distrust(top)
			return g.openRepository(top)
		}
	}
}

// openRepository follows top/.git. A sandbox may have written that name, and
// anything below top, so a directory elsewhere is trusted only if it points
// back, by a file that lies outside top.
func (g *Guard) openRepository(top string) repository {
	repo := repository{top: top}
	name := filepath.Join(top, ".git")
	repo.own, _ = g.Files.Resolve(name)
	if repo.own.IsFile() {
		links := repo.own.Symlinks
		repo.own = Follow(g.Files, name, "gitdir: ")
		repo.own.Symlinks = append(links, repo.own.Symlinks...)
	}
	if !repo.own.IsDir() {
		return repository{top: top, config: g.readGitConfig(repository{})}
	}
	own := repo.own.Path
	repo.common = own
	if common := Follow(g.Files, filepath.Join(own, "commondir"), ""); common.IsDir() {
		repo.common = common.Path
	}
	repo.config = g.readGitConfig(repo)
	worktree := repo.config.last("core.worktree")
	switch {
	case hostfs.Within(own, top):
		repo.trusted = hostfs.Within(repo.common, top)
	case !g.isGitDir(repo.common):
	case repo.common != own:
		repo.trusted = filepath.Dir(own) == filepath.Join(repo.common, "worktrees") && worktreeOf(g.Files, own) == top
	case worktree.Value != "":
		back, err := g.Files.Resolve(hostfs.Abs(own, worktree.Value))
		repo.trusted = err == nil && back.Path == top
	}
	return repo
}

func (g *Guard) isGitDir(dir string) bool {
	return g.Files.Exists(filepath.Join(dir, "HEAD")) && g.Files.Exists(filepath.Join(dir, "objects")) && g.Files.Exists(filepath.Join(dir, "refs"))
}

// showRepository gives the sandbox what git needs outside the working
// directory.
func (g *Guard) showRepository(repo repository) {
	if repo.common == "" {
		return
	}
	if !repo.trusted {
		if g.View.Access(repo.common) == view.Hidden && !g.View.IsConcealed(repo.common) {
			g.Warnings = append(g.Warnings, fmt.Sprintf(
				"git will not work: %q leads to %q, which does not point back; if it is this project's repository, name it with %s",
				filepath.Join(repo.top, ".git"), repo.common, fault.Writable))
		}
		return
	}
	// git would report the files of the work tree as deleted if it could not see them.
	if top, err := g.Files.Resolve(repo.top); err == nil {
		g.View.Show(top)
	}
	common, err := g.Files.Resolve(repo.common)
	if err != nil || g.View.IsConcealed(common.Path) {
		return
	}
	g.View.Show(common)
	g.View.AddSymlinks(repo.own)
	// A .git below the working directory keeps the access that the policy gave it.
	if g.View.Access(g.Dir.Path) == view.Writable && !hostfs.Within(common.Path, g.Dir.Path) {
		g.View.Add(view.Bind(view.Writable, common))
	}
	g.Distrust(common.Path)
}
