package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// A repository is a git work tree and the directories behind it. All are real
// paths, and the zero value is no repository.
type repository struct {
	// top holds the name .git.
	top string
	// own is the git directory, and common the one with the objects, the hooks
	// and the configuration. They differ in a linked worktree.
	own    place
	common string
	// trusted means that the directories belong to this work tree, and so may
	// be shown.
	trusted bool
	config  gitConfig
}

// findRepository looks upward from the working directory as git does, but not
// as far as a home directory, and not in directories of other users.
func (l *layout) findRepository() repository {
	for top := l.dir.path; ; top = filepath.Dir(top) {
		info, err := os.Lstat(filepath.Join(top, ".git"))
		if top != l.dir.path && (l.tooWide(top) != "" || err == nil && ownerOf(info) != l.uid) {
			return repository{config: l.readGitConfig(repository{})}
		}
		if err == nil {
			l.untrusted = append(l.untrusted, top)
			return l.openRepository(top)
		}
	}
}

// openRepository follows top/.git. A sandbox may have written that name, and
// anything below top, so a directory elsewhere is trusted only if it points
// back, by a file that lies outside top.
func (l *layout) openRepository(top string) repository {
	repo := repository{top: top}
	name := filepath.Join(top, ".git")
	repo.own, _ = locate(name)
	if repo.own.isFile() {
		links := repo.own.links
		repo.own = follow(repo.own.path, "gitdir: ", top)
		repo.own.links = append(links, repo.own.links...)
	}
	if !repo.own.isDir() {
		return repository{top: top, config: l.readGitConfig(repository{})}
	}
	own := repo.own.path
	repo.common = own
	if common := follow(filepath.Join(own, "commondir"), "", own); common.isDir() {
		repo.common = common.path
	}
	repo.config = l.readGitConfig(repo)
	switch {
	case within(own, top):
		repo.trusted = within(repo.common, top)
	case !isGitDir(repo.common):
	case repo.common != own:
		repo.trusted = filepath.Dir(own) == filepath.Join(repo.common, "worktrees") && worktreeOf(own) == top
	case repo.config.worktree != "":
		back, err := locate(from(own, repo.config.worktree))
		repo.trusted = err == nil && back.path == top
	}
	return repo
}

// follow reads one of git's files that hold a path, which is relative to dir.
func follow(file, prefix, dir string) place {
	path := readPointer(file, prefix, dir)
	if path == "" {
		return place{}
	}
	p, _ := locate(path)
	return p
}

func readPointer(file, prefix, dir string) string {
	content, err := readHead(file, 8192)
	path, ok := strings.CutPrefix(strings.TrimRight(string(content), "\r\n"), prefix)
	if err != nil || !ok || path == "" {
		return ""
	}
	return from(dir, path)
}

// worktreeOf returns the work tree that a directory in worktrees/ points back
// to. The final .git is not followed, since it is what is in question.
func worktreeOf(own string) string {
	dir, ok := strings.CutSuffix(readPointer(filepath.Join(own, "gitdir"), "", own), "/.git")
	if !ok {
		return ""
	}
	if p, err := locate(dir); err == nil && p.isDir() {
		return p.path
	}
	return ""
}

func isGitDir(dir string) bool {
	return exists(filepath.Join(dir, "HEAD")) && exists(filepath.Join(dir, "objects")) && exists(filepath.Join(dir, "refs"))
}

// showRepository gives the sandbox what git needs outside the working
// directory.
func (l *layout) showRepository(repo repository) {
	if repo.common == "" {
		return
	}
	if !repo.trusted {
		if l.view.access(repo.common) == hidden && !l.view.concealed(repo.common) {
			l.warnings = append(l.warnings, fmt.Sprintf(
				"git will not work: %q leads to %q, which does not point back; if it is this project's repository, name it with --rw",
				filepath.Join(repo.top, ".git"), repo.common))
		}
		return
	}
	// Without the rest of the work tree, git would take it for deleted.
	if top, err := locate(repo.top); err == nil {
		l.view.show(top)
	}
	common, err := locate(repo.common)
	if err != nil || l.view.concealed(common.path) {
		return
	}
	l.view.show(common)
	l.view.addLinks(repo.own)
	// A .git below the working directory is whatever the caller made of that.
	if l.view.access(l.dir.path) == writable && !within(common.path, l.dir.path) {
		l.view.add(bind(writable, common))
	}
	l.untrusted = append(l.untrusted, common.path)
}
