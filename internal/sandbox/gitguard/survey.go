package gitguard

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/view"
)

const (
	// maxListed bounds what is read of one directory that a sandbox can fill.
	maxListed = 2000
	// maxSurveyed bounds the directories that one survey visits.
	maxSurveyed = 10000
)

// A Survey lists what the host's git would enter, starting from some work trees: their git
// directories, and those of their submodules and linked worktrees. One is made before the
// run, to know what to protect, and one after it, to find what is new.
type Survey struct {
	// Trees are work trees and GitDirs are git directories, in the order of their discovery.
	Trees   []Tree
	GitDirs []string
	// Denied has the paths that could not be read for lack of permission.
	Denied []string
	// Truncated has the paths that hold more than was read.
	Truncated []string

	files hostfs.Files
	view  view.View
	seen  map[visit]bool
}

// A Tree is a work tree, by its real path.
type Tree struct {
	Top string
	// GitDir is where Top/.git leads, or "" if that is no directory.
	GitDir string
}

type visit struct{ as, path string }

// NewSurvey surveys the work trees at tops. It leaves out what the view does not let a
// sandbox affect.
func NewSurvey(files hostfs.Files, v view.View, tops []string) *Survey {
	s := &Survey{files: files, view: v, seen: map[visit]bool{}}
	for _, top := range tops {
		s.visitTree(top)
	}
	return s
}

func (s *Survey) isFirstVisit(as, path string) bool {
	if path == "" || s.seen[visit{as, path}] {
		return false
	}
	if len(s.seen) == maxSurveyed {
		s.Truncated = append(s.Truncated, path)
	}
	s.seen[visit{as, path}] = true
	return len(s.seen) <= maxSurveyed
}

// resolve is Files.Resolve, and notes a directory that it could not enter.
func (s *Survey) resolve(path string) hostfs.Resolved {
	p, err := s.files.Resolve(path)
	s.noteDenial(filepath.Dir(p.Path), err)
	return p
}

func (s *Survey) noteDenial(path string, err error) {
	if errors.Is(err, fs.ErrPermission) && !slices.Contains(s.Denied, path) {
		s.Denied = append(s.Denied, path)
	}
}

// follow returns the directory that one of git's pointer files leads to, or "".
func (s *Survey) follow(file, prefix string) string {
	path, err := readPointer(s.files, file, prefix)
	if s.noteDenial(file, err); path == "" {
		return ""
	}
	return s.directory(path)
}

// directory returns the real path of a directory, or "" if none is there.
func (s *Survey) directory(path string) string {
	if p := s.resolve(path); p.IsDir() {
		return p.Path
	}
	return ""
}

// list returns the names of the entries of dir that may be directories.
func (s *Survey) list(dir string) (names []string) {
	entries, err := s.files.ReadDir(dir, maxListed)
	if s.noteDenial(dir, err); len(entries) == maxListed {
		s.Truncated = append(s.Truncated, dir)
	}
	for _, e := range entries {
		if e.IsDir() || e.Type() == fs.ModeSymlink {
			names = append(names, e.Name())
		}
	}
	slices.Sort(names)
	return names
}

func (s *Survey) visitTree(top string) {
	if !s.isFirstVisit("tree", top) {
		return
	}
	name := filepath.Join(top, ".git")
	gitDir := s.directory(name)
	if gitDir == "" {
		gitDir = s.follow(name, "gitdir: ")
	}
	s.Trees = append(s.Trees, Tree{top, gitDir})
	s.visitGitDir(gitDir)
	// If .git is broken, git takes a work tree with these files for a bare repository.
	if s.files.Exists(top+"/HEAD") && (s.files.Exists(top+"/objects") || s.files.Exists(top+"/commondir")) {
		s.visitGitDir(top)
	}
	if gitDir != "" && s.holdsWritable(top) {
		s.visitCheckedOutSubmodules(top, gitDir)
	}
}

// holdsWritable reports whether the sandbox can write anywhere at or below dir.
func (s *Survey) holdsWritable(dir string) bool {
	for path, e := range s.view {
		if e.Kind == view.Writable && hostfs.Within(path, dir) {
			return true
		}
	}
	return s.view.Access(dir) == view.Writable
}

// visitCheckedOutSubmodules visits the repositories that "git status" enters. It goes by the
// index alone, whatever .gitmodules says.
func (s *Survey) visitCheckedOutSubmodules(top, gitDir string) {
	var paths []string
	err := readIndex(s.files, gitDir, func(path []byte, isSubmodule bool) {
		if isSubmodule && len(paths) < maxSurveyed {
			paths = append(paths, string(path))
		}
	})
	index := filepath.Join(gitDir, "index")
	if s.noteDenial(index, err); errors.Is(err, errTooLarge) || len(paths) == maxSurveyed {
		s.Truncated = append(s.Truncated, index)
	}
	for _, path := range paths {
		if dir := s.directory(top + "/" + path); dir != "" && s.resolve(dir+"/.git").Info != nil {
			s.visitTree(dir)
		}
	}
}

func (s *Survey) visitGitDir(dir string) {
	if !s.isFirstVisit("git directory", dir) || s.view.Access(dir) == view.Hidden {
		return
	}
	s.GitDirs = append(s.GitDirs, dir)
	s.visitGitDir(s.follow(filepath.Join(dir, "commondir"), ""))
	if filepath.Base(dir) == ".git" {
		s.visitTree(filepath.Dir(dir))
	}
	if worktrees := s.directory(filepath.Join(dir, "worktrees")); worktrees != "" {
		for _, name := range s.list(worktrees) {
			if own := s.directory(filepath.Join(worktrees, name)); own != "" {
				s.visitGitDir(own)
				s.visitTree(worktreeOf(s.files, own))
			}
		}
	}
	s.visitModules(s.directory(filepath.Join(dir, "modules")), true)
}

// visitModules visits the git directories of submodules, checked out or not. They can be at
// any depth below modules/, because a submodule's name may have slashes in it.
func (s *Survey) visitModules(dir string, isRoot bool) {
	if !s.isFirstVisit("modules", dir) || s.view.Access(dir) == view.Hidden {
		return
	}
	// Either file will do, since a sandbox can remove the other.
	isModule := !isRoot && (s.resolve(dir+"/config").IsFile() || s.files.Exists(dir+"/HEAD"))
	if isModule {
		s.visitGitDir(dir)
	}
	gitsOwn := strings.Fields("branches hooks info lfs logs modules objects refs reftable rr-cache worktrees")
	for _, name := range s.list(dir) {
		if !isModule || !slices.Contains(gitsOwn, name) {
			s.visitModules(s.directory(filepath.Join(dir, name)), false)
		}
	}
}

// readPointer reads one of git's files that hold a path, which is relative to the file's
// directory. The result is "" if the file is anything else.
func readPointer(files hostfs.Files, file, prefix string) (string, error) {
	// This is the most that git reads of a .git file.
	content, err := files.ReadHead(file, 1<<20)
	path, ok := strings.CutPrefix(strings.TrimRight(string(content), "\r\n"), prefix)
	if path, _, _ = strings.Cut(path, "\x00"); err != nil || !ok || path == "" {
		return "", err
	}
	return hostfs.Abs(filepath.Dir(file), path), nil
}

// WorktreePath returns the work tree that a directory in worktrees/ points back to, whether
// or not it exists. The final .git is not resolved, since a sandbox may have replaced it.
func WorktreePath(files hostfs.Files, own string) hostfs.Resolved {
	path, _ := readPointer(files, filepath.Join(own, "gitdir"), "")
	dir, ok := strings.CutSuffix(path, "/.git")
	if !ok || dir == "" {
		return hostfs.Resolved{}
	}
	p, _ := files.Resolve(dir)
	return p
}

// worktreeOf is WorktreePath for a work tree that exists, and otherwise "".
func worktreeOf(files hostfs.Files, own string) string {
	if p := WorktreePath(files, own); p.IsDir() {
		return p.Path
	}
	return ""
}

// Follow returns where a pointer file leads: commondir, or .git with the prefix "gitdir: ".
func Follow(files hostfs.Files, file, prefix string) hostfs.Resolved {
	path, _ := readPointer(files, file, prefix)
	if path == "" {
		return hostfs.Resolved{}
	}
	p, _ := files.Resolve(path)
	return p
}

// MainGitDir returns the git directory in whose worktrees/ dir lies, or "" if it lies elsewhere.
func MainGitDir(dir string) string {
	if parent := filepath.Dir(dir); filepath.Base(parent) == "worktrees" {
		return filepath.Dir(parent)
	}
	return ""
}
