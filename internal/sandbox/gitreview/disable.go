package gitreview

import (
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/sandbox/gitguard"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/view"
)

const (
	// maxRounds bounds the surveys of one review.
	maxRounds = 8
	// maxHooks bounds what is read of a directory of hooks.
	maxHooks = 2000
)

// disableUntilSettled disables what is new, and returns the last survey. Putting back a
// pointer or a permission changes what git would enter, so it then looks again.
func (v *reviewer) disableUntilSettled() (survey *gitguard.Survey) {
	for range maxRounds {
		survey = gitguard.NewSurvey(v.files, v.Mounts, v.Tops)
		before, reopened := len(v.Changes), false
		for _, path := range survey.Denied {
			reopened = v.isWritable(path) && restoreAccess(path) || reopened
		}
		if v.disableNew(survey); !reopened && len(v.Changes) == before {
			for _, path := range survey.Truncated {
				if v.isWritable(path) {
					v.warnUnchecked(path, errors.New("it holds too much"))
				}
			}
			return survey
		}
	}
	v.warnUnchecked(v.Tops[0], errors.New("each check uncovered more"))
	return survey
}

func (v *reviewer) warnUnchecked(path string, err error) {
	v.warn("git could run what the sandbox left in %q, so check it before you use git there: %v", path, err)
}

func (v *reviewer) disableNew(survey *gitguard.Survey) {
	for _, tree := range survey.Trees {
		v.checkDotGit(tree)
		v.checkWorktreeHooks(tree)
	}
	configs, hooks := slices.Collect(maps.Keys(v.Configs)), slices.Collect(maps.Keys(v.Hooks))
	for _, dir := range survey.GitDirs {
		if !v.isWritable(dir) {
			continue
		}
		v.checkCommonDir(dir, slices.Contains(survey.GitDirs, gitguard.MainGitDir(dir)))
		v.checkRebase(dir)
		configs, hooks = append(configs, dir+"/config", dir+"/config.worktree"), append(hooks, dir+"/hooks")
	}
	for _, path := range slices.Compact(slices.Sorted(slices.Values(configs))) {
		v.checkConfig(path)
	}
	for _, path := range slices.Compact(slices.Sorted(slices.Values(hooks))) {
		v.checkHooks(path, "")
	}
	for _, path := range v.AbsentScripts {
		if p := v.resolve(path); p.Info != nil {
			v.disable(p.Path, "")
		}
	}
}

// isWritable reports whether no mount kept the sandbox from writing path.
func (v *reviewer) isWritable(path string) bool { return v.Mounts.Access(path) == view.Writable }

// read returns a file's content, or "" if it cannot be read.
func (v *reviewer) read(path string) string {
	content, _ := v.files.ReadHead(path, gitguard.MaxFile)
	return string(content)
}

// disable sets a file aside, and puts a file with the replacement in its place unless that is empty.
func (v *reviewer) disable(path, replacement string, keys ...string) {
	if err := setAside(path); err != nil {
		v.warnUnchecked(path, err)
		return
	}
	if len(keys) == 0 {
		keys = []string{""}
	}
	for _, key := range keys {
		v.note(path, key, disabled)
	}
	if replacement != "" {
		if err := createFile(path, replacement); err != nil {
			v.warn("cannot write %q again: %v", path, err)
		}
	}
}

// resolve follows a path to something that git would run. It disables a link on the way that
// the sandbox could have made, and opens a directory that the sandbox could have closed.
func (v *reviewer) resolve(path string) hostfs.Resolved {
	p, err := v.files.Resolve(path)
	for errors.Is(err, fs.ErrPermission) && v.liesInWritable(p.Path) && restoreAccess(filepath.Dir(p.Path)) {
		p, err = v.files.Resolve(path)
	}
	for _, symlink := range p.Symlinks {
		if v.Symlinks[symlink.Path] != symlink.Target && v.isWritable(filepath.Dir(symlink.Path)) {
			v.disable(symlink.Path, v.Configs[symlink.Path].Content)
			return hostfs.Resolved{}
		}
	}
	return p
}

// checkDotGit disables a .git that has come to lead to a repository that no review covers.
func (v *reviewer) checkDotGit(tree gitguard.Tree) {
	name := filepath.Join(tree.Top, ".git")
	if tree.GitDir != "" && tree.GitDir != v.Trees[tree.Top] && !v.GitDirs[tree.GitDir] && v.isWritable(tree.Top) && !v.isWritable(tree.GitDir) {
		v.disable(name, v.Files[name])
	}
}

// checkCommonDir disables a new commondir, through which git would take hooks and configuration
// from anywhere. A linked worktree needs one, which leads to its repository.
func (v *reviewer) checkCommonDir(dir string, isWorktree bool) {
	path := filepath.Join(dir, "commondir")
	old, existed := v.Files[path]
	if !v.files.Exists(path) || existed && v.read(path) == old {
		return
	}
	if isWorktree {
		if content, _ := readFile(path); content == "../..\n" || content == gitguard.MainGitDir(dir)+"\n" {
			return
		}
		old = "../..\n"
	}
	v.disable(path, old)
}

// checkRebase takes out of an unfinished rebase the programs that continuing it would run.
func (v *reviewer) checkRebase(dir string) {
	commands, strategy := gitguard.RebaseFiles(dir)
	if p := v.resolve(strategy); p.Info != nil {
		if name, err := readFile(p.Path); err != nil || name != v.Files[strategy] && strings.Contains(name, "/") {
			v.disable(p.Path, "")
		}
	}
	p := v.resolve(commands)
	if p.Info == nil {
		return
	}
	content, err := readFile(p.Path)
	var rest strings.Builder
	old := slices.Collect(strings.Lines(v.Files[commands]))
	for line := range strings.Lines(content) {
		if words := strings.Fields(line); len(words) == 0 || words[0] != "exec" && words[0] != "x" || slices.Contains(old, line) {
			rest.WriteString(line)
		}
	}
	if err != nil || rest.Len() < len(content) {
		v.disable(p.Path, rest.String()+"\n")
	}
}

// checkWorktreeHooks checks a worktree's own version of a relative core.hooksPath.
func (v *reviewer) checkWorktreeHooks(tree gitguard.Tree) {
	for _, hooks := range v.WorktreeHooks {
		if tree.Top != hooks.Top && (tree.GitDir == hooks.Common || gitguard.MainGitDir(tree.GitDir) == hooks.Common) && v.isWritable(tree.Top) {
			v.checkHooks(filepath.Join(tree.Top, hooks.Path), filepath.Join(hooks.Top, hooks.Path))
		}
	}
}

// checkHooks disables the hooks in a directory that are new or changed. It spares those that
// equal their namesakes in the directory trusted, if that is set and was protected.
func (v *reviewer) checkHooks(dir, trusted string) {
	p := v.resolve(dir)
	before, known := v.Hooks[p.Path]
	if !p.IsDir() || !known && !v.isWritable(p.Path) || slices.Contains(v.Exempt, p.Path) ||
		before.Mounted != 0 && before.Mounted == gitguard.StampOf(v.files, p.Path).Inode {
		return
	}
	restoreAccess(p.Path)
	entries, err := v.files.ReadDir(p.Path, maxHooks)
	if len(entries) == maxHooks || errors.Is(err, fs.ErrPermission) {
		v.disable(p.Path, "")
		return
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	for _, e := range entries {
		path := filepath.Join(p.Path, e.Name())
		if !gitguard.IsHookName(e.Name()) || e.IsDir() || before.Stamps[e.Name()] == gitguard.StampOf(v.files, path) {
			continue
		}
		if content, err := readFile(path); err == nil && trusted != "" && !v.isWritable(trusted) && content == v.read(filepath.Join(trusted, e.Name())) {
			// The hook is accepted, also for the check of the directories that the baseline has.
			if known {
				before.Stamps[e.Name()] = gitguard.StampOf(v.files, path)
			}
			continue
		}
		v.disable(path, "")
	}
}
