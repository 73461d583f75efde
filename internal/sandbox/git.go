package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
)

const (
	// maxGuarded is how many submodules, and how many other worktrees, get
	// mounts of their own. With more, their whole directory is read-only.
	maxGuarded = 16
	// maxListed bounds what is read of one directory that a sandbox can fill.
	maxListed = 500
)

// addGit lets git work, and keeps the sandbox from the files through which it
// could make the host's git run a program.
func (l *layout) addGit(repo repository, rules []rule) error {
	l.showRepository(repo)
	if text, path := repo.config.identity(), filepath.Join(l.home.path, ".gitconfig"); text != "" && l.view.covering(path).kind == tmpfs {
		if _, linked := l.view[path]; !linked {
			l.view.add(entry{kind: ownFile, path: path, source: text, isFile: true})
		}
	}
	g := guard{layout: l}
	if repo.top != l.dir.path {
		g.workTree(l.dir.path)
	}
	return g.repositories(repo, rules)
}

// repositories protects repo, and any at the top of a writable rule.
func (g *guard) repositories(repo repository, rules []rule) error {
	repos := []repository{repo}
	for _, r := range rules {
		if r.kind == writable && r.isDir() && r.path != repo.top && exists(filepath.Join(r.path, ".git")) {
			repos = append(repos, g.openRepository(r.path))
		}
	}
	for _, repo := range repos {
		g.repository(repo)
	}
	return g.err
}

// A guard narrows a layout, and never shows anything of the host.
type guard struct {
	*layout
	err error
}

// protect makes path read-only if it is writable, and watches it.
func (g *guard) protect(path string) place {
	p, err := locate(path)
	g.watchLinks(p)
	if g.view.access(p.path) != writable {
		return p
	}
	g.checkPermission(filepath.Dir(p.path), err)
	// A directory that is a mount already, such as the project's own, is too
	// big to compare.
	_, mounted := g.view[p.path]
	g.watch(p.path, !mounted || filepath.Base(p.path) == "hooks")
	if p.info != nil && !mounted {
		g.view.add(bind(readOnly, p))
	}
	return p
}

// checkPermission refuses a directory that err says is closed, if it is the
// user's: a sandbox can take its permissions away and give them back.
func (g *guard) checkPermission(dir string, err error) {
	if g.err != nil || !errors.Is(err, fs.ErrPermission) {
		return
	}
	if p, _ := locate(dir); p.info != nil && ownerOf(p.info) == g.uid {
		g.err = refuse(fmt.Sprintf("cannot protect what is in %s: %v", dir, err), "restore the directory's permissions")
	}
}

// list returns the entries of a directory that holds things to protect.
func (g *guard) list(dir string) []fs.DirEntry {
	entries, err := readDir(dir, maxListed)
	if g.view.access(dir) == writable {
		g.checkPermission(dir, err)
	}
	return entries
}

// workTree protects the name .git in top.
func (g *guard) workTree(top string) {
	if g.view.access(top) == writable {
		// With .git spoiled, git would take top for a bare repository if it had a HEAD.
		g.watch(filepath.Join(top, "HEAD"), false)
	}
	name := filepath.Join(top, ".git")
	p, _ := locate(name)
	g.watchLinks(p)
	switch {
	case p.info == nil && g.view.access(p.path) == writable:
		g.watch(p.path, false)
	case !p.isDir():
		g.protect(name)
	}
}

func (g *guard) repository(repo repository) {
	if repo.top == "" {
		return
	}
	g.workTree(repo.top)
	if repo.common == "" {
		return
	}
	g.watchLinks(repo.own)
	for _, dir := range slices.Compact([]string{repo.common, repo.own.path}) {
		if g.view.access(dir) != writable {
			continue
		}
		g.watch(dir, false)
		if g.policy.Git == GitReadOnly {
			g.view.add(entry{kind: readOnly, path: dir, source: dir})
		} else {
			g.view.add(entry{kind: writable, path: dir, source: dir})
		}
	}
	g.gitDir(repo.common)
	if repo.own.path != repo.common {
		// These come back into force if a planted commondir is removed.
		g.gitDir(repo.own.path)
		g.worktreeDir(repo.own.path)
	}
	for _, dir := range repo.config.hooks {
		g.hooks(from(repo.top, dir))
	}
	for _, path := range repo.config.includes {
		g.protect(path)
	}
	g.siblings(repo)
	g.submodules(repo.own.path)
}

func (g *guard) gitDir(dir string) {
	g.hooks(filepath.Join(dir, "hooks"))
	for _, name := range []string{"config", "config.worktree", "commondir"} {
		g.protect(filepath.Join(dir, name))
	}
}

func (g *guard) worktreeDir(dir string) {
	for _, name := range []string{"commondir", "gitdir", "config.worktree"} {
		g.protect(filepath.Join(dir, name))
	}
}

// hooks protects a directory of hooks, and the scripts that they link to.
func (g *guard) hooks(dir string) {
	p := g.protect(dir)
	// Husky's hooks only call those of the directory above, which are tracked
	// files that a checkout must be able to write.
	if above := filepath.Dir(p.path); filepath.Base(p.path) == "_" && filepath.Base(above) == ".husky" {
		g.watch(above, true)
	}
	for _, hook := range list(p.path, maxListed) {
		if hook.Type() == fs.ModeSymlink {
			g.protect(filepath.Join(p.path, hook.Name()))
		}
	}
}

// siblings protects the repository's other worktrees. One that the sandbox
// cannot see would look deleted to "git worktree prune", which only asks
// whether its .git exists; so an empty one is made in the sandbox.
func (g *guard) siblings(repo repository) {
	dir := filepath.Join(repo.common, "worktrees")
	if g.view.access(dir) == hidden {
		return
	}
	entries := g.list(dir)
	crowded := len(entries) > maxGuarded
	if crowded && g.view.access(dir) == writable {
		g.view.add(entry{kind: readOnly, path: dir, source: dir})
		if within(repo.own.path, dir) {
			g.view.add(entry{kind: writable, path: repo.own.path, source: repo.own.path})
		}
	}
	for _, e := range entries {
		own := filepath.Join(dir, e.Name())
		if own == repo.own.path || !e.IsDir() {
			continue
		}
		g.worktreeDir(own)
		top := worktreeOf(own)
		name := filepath.Join(top, ".git")
		switch covering := g.view.covering(filepath.Join("/", name)).kind; {
		case top == "":
		case covering == writable:
			g.workTree(top)
		case !crowded && (covering == "" || covering == tmpfs || covering == hidden) && exists(name):
			g.view.add(entry{kind: plainDir, path: name})
		}
	}
}

// submodules protects the repositories in modules/, which "git status" enters.
func (g *guard) submodules(gitDir string) {
	root := filepath.Join(gitDir, "modules")
	if g.view.access(root) == hidden {
		return
	}
	var modules []string
	// A directory too full to list may hold a submodule that was not seen.
	queue, cluttered := []string{root}, false
	for seen := 0; len(queue) > 0 && seen < maxListed; seen++ {
		dir := queue[0]
		queue = queue[1:]
		// Only config marks a submodule, since a sandbox can remove all the rest.
		// One that appears further up would hide those below it.
		config, _ := locate(filepath.Join(dir, "config"))
		if config.isFile() && dir != root {
			modules, queue = append(modules, dir), append(queue, filepath.Join(dir, "modules"))
			continue
		}
		if config.info == nil && dir != root && g.view.access(dir) == writable {
			g.watch(config.path, false)
		}
		// A submodule's name may have slashes in it.
		entries := g.list(dir)
		cluttered = cluttered || len(entries) == maxListed
		for _, e := range entries {
			if e.IsDir() {
				queue = append(queue, filepath.Join(dir, e.Name()))
			}
		}
	}
	if (len(modules) > maxGuarded || len(queue) > 0 || cluttered) && g.view.access(root) == writable {
		g.view.add(entry{kind: readOnly, path: root, source: root})
	}
	for _, dir := range modules {
		g.gitDir(dir)
		if top := submoduleTop(dir); top != "" && g.view.access(top) == writable {
			g.watch(filepath.Join(top, ".git"), false)
		}
	}
}
