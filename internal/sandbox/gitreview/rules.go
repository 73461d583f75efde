package gitreview

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/sandbox/gitconfig"
	"github.com/cgrun/cgrun/internal/sandbox/gitguard"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/view"
)

const (
	// carried are the keys that can go from the sandbox's copy to the real file, besides
	// those of a branch.
	carried = "remote.*.fetch submodule.*.url submodule.*.active submodule.*.update submodule.*.branch submodule.active " +
		"core.worktree lfs.repositoryformatversion"
	// anyValue are the keys of a branch or a submodule that are harmless whatever they say.
	anyValue = "branch.*.description branch.*.rebase branch.*.vscode-merge-base branch.*.gh-merge-base " +
		"submodule.*.active submodule.*.branch submodule.active"
)

// rules judge new settings for one configuration file.
type rules struct {
	*reviewer
	gitDir string
	// branchValues has the names and values of the branches' trusted settings, which a
	// renamed branch takes along.
	branchValues map[[2]string]bool
	// remotes has the names of the remotes that have a URL, each after a dot.
	remotes map[string]bool
}

// newRules returns the rules for the file at path, whose settings so far are trusted.
// withRemotes says which remotes exist.
func (v *reviewer) newRules(path string, trusted, withRemotes gitconfig.Settings) rules {
	r := rules{reviewer: v, gitDir: filepath.Dir(path), branchValues: map[[2]string]bool{}, remotes: map[string]bool{}}
	for _, s := range trusted {
		if _, branch, name := s.Split(); s.Is("branch") && branch != "" {
			r.branchValues[[2]string{name, s.Value}] = true
		}
	}
	isTrusted := func(s gitconfig.Setting) bool { return slices.Contains(trusted, s) }
	isUnsafe := func(s gitconfig.Setting) bool { return !v.isSafeURL(s.Value) }
	for _, urls := range withRemotes.ByKey() {
		// If one URL is refused, the remote loses all of its new ones.
		if _, remote, _ := urls[0].Split(); urls[0].Is("remote.*.url") {
			r.remotes[remote] = slices.ContainsFunc(urls, isTrusted) || !slices.ContainsFunc(urls, isUnsafe)
		}
	}
	return r
}

// isHarmless reports whether s can stay in a file that the sandbox could write.
func (r rules) isHarmless(s gitconfig.Setting) bool {
	_, branch, name := s.Split()
	switch {
	case s.Is("branch") && branch != "" && r.branchValues[[2]string{name, s.Value}]:
		return true
	case s.Is("branch.*.remote branch.*.pushremote remote.pushdefault"):
		// Git takes any other value for a path, and a push runs that repository's hooks.
		return s.Value == "." || r.remotes["."+s.Value]
	case s.Is("branch.*.merge"):
		return strings.HasPrefix(s.Value, "refs/")
	case s.NamesRepository():
		return r.isSafeURL(s.Value)
	case s.Is("submodule.*.update"):
		return slices.Contains([]string{"checkout", "rebase", "merge", "none"}, s.Value)
	case s.Is("core.worktree"):
		return r.isOwnWorktree(s.Value)
	}
	// An alias is not let through, because its arguments can name a program.
	return s.Is(anyValue) || s.IsPreference() && !s.Is("alias") || s.IsRepositoryFact()
}

// choose returns those of the changed keys that may be carried to the real file.
func (r rules) choose(keys []string, edited map[string]gitconfig.Settings) map[string]bool {
	accepted, misdirected := map[string]bool{}, map[string]bool{}
	for _, key := range keys {
		s := gitconfig.Setting{Key: key}
		_, subsection, _ := s.Split()
		ok := s.Is(carried) || s.Is("branch") && subsection != ""
		ok = ok && !slices.ContainsFunc(edited[key], func(s gitconfig.Setting) bool { return !r.isHarmless(s) })
		switch {
		case s.Is("remote.*.fetch"):
			// The removal or renaming of a remote is not carried, so neither is this part of it.
			ok = ok && r.remotes[subsection] && len(edited["remote"+subsection+".url"]) > 0 && !slices.ContainsFunc(edited[key], fetchesElsewhere)
		case s.Is("branch.*.remote") && !ok:
			misdirected["branch"+subsection+".merge"] = true
		}
		accepted[key] = ok
	}
	// Without its remote, the name of an upstream branch would mean one in another repository.
	for key := range misdirected {
		accepted[key] = false
	}
	return accepted
}

// fetchesElsewhere reports whether a fetch rule could overwrite anything but remote-tracking branches.
func fetchesElsewhere(rule gitconfig.Setting) bool {
	source, destination, _ := strings.Cut(rule.Value, ":")
	if strings.HasPrefix(source, "^refs/") && destination == "" {
		return false
	}
	return !strings.HasPrefix(destination, "refs/remotes/") || strings.Contains(destination, "..") || strings.Contains(destination, ":")
}

// isSafeURL reports whether url names a repository that the sandbox cannot have written.
func (v *reviewer) isSafeURL(url string) bool {
	if gitconfig.IsNetworkURL(url) {
		return true
	}
	path := strings.TrimPrefix(url, "file://")
	if !filepath.IsAbs(path) || strings.ContainsAny(path, "%\r\n") {
		return false
	}
	p, err := v.files.Resolve(path)
	suspect := func(path string) bool { return v.liesInWritable(path) || hostfs.Within(path, "/proc") }
	// Git also tries the name with .git after it.
	return err == nil && p.Info != nil && !suspect(p.Path) && !suspect(p.Path+".git") &&
		!slices.ContainsFunc(p.Symlinks, func(symlink hostfs.Symlink) bool { return suspect(symlink.Path) })
}

// liesInWritable reports whether path is below a directory of the host that the sandbox could
// write, under any name.
func (v *reviewer) liesInWritable(path string) bool {
	for _, e := range v.Mounts {
		if e.Kind == view.Writable && hostfs.Within(path, e.Source) {
			return true
		}
	}
	return false
}

// isOwnWorktree reports whether a value of core.worktree names a directory of the project
// that points back to this git directory. A checkout would write to any other.
func (r rules) isOwnWorktree(value string) bool {
	top, err := r.files.Resolve(hostfs.Abs(r.gitDir, value))
	if err != nil || len(top.Symlinks) > 0 || !top.IsDir() || !r.isWritable(top.Path) || slices.Contains(strings.Split(top.Path, "/"), ".git") {
		return false
	}
	return gitguard.Follow(r.files, filepath.Join(top.Path, ".git"), "gitdir: ").Path == r.gitDir
}
