package gitguard

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/gitconfig"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/view"
)

// affectCommits are not harmless to take from a sandbox, but without them it would commit
// or merge something other than the user would.
const affectCommits = "filter merge.*.driver merge.*.recursive core.hookspath protocol.*.allow"

// addUserSettings gives the sandbox a global configuration with a part of the user's own.
// The rest may hold tokens, and names keys and programs that the sandbox lacks.
func (g *Guard) addUserSettings(repos []repository, hiddenFiles []string) {
	config := g.project.config
	var settings gitconfig.Settings
	for _, s := range config {
		if (s.IsPreference() || s.Is(affectCommits)) && !g.sandboxReads(s) {
			settings = append(settings, s.Setting)
		}
	}
	for _, repo := range repos {
		for _, s := range requireFilters(repo.config) {
			if !slices.Contains(settings, s) {
				settings = append(settings, s)
			}
		}
	}
	if ignore := g.showUserFile("core.excludesfile", "ignore"); ignore != "" {
		settings = append(settings, gitconfig.Setting{Key: "core.excludesfile", Value: ignore})
	}
	attributes := g.showUserFile("core.attributesfile", "attributes")
	if attributes != "" {
		settings = append(settings, gitconfig.Setting{Key: "core.attributesfile", Value: attributes})
	}
	settings = append(settings, g.keepHiddenFiles(hiddenFiles, attributes)...)

	// Git reads both files, so the second serves if the policy shows the real first one.
	first := filepath.Join(g.Home.Path, ".gitconfig")
	if len(settings) > 0 && g.View[first].Kind != view.Hidden && !g.addOwnFile(first, settings.String()) {
		g.addOwnFile(filepath.Join(g.Home.Path, ".config/git/config"), settings.String())
	}
	g.prepareCommitWarnings()
}

// addOwnFile adds a file to the sandbox's private storage, and reports whether it could.
func (g *Guard) addOwnFile(path, content string) bool {
	if g.View.Covering(path).Kind != view.Tmpfs {
		return false
	}
	for above := path; above != "/"; above = filepath.Dir(above) {
		if e, taken := g.View[above]; e.Kind == view.Symlink || taken && above == path {
			return false
		}
	}
	g.View.Add(view.Entry{Kind: view.OwnFile, Path: path, Source: content, IsFile: true})
	return true
}

// sandboxReads reports whether the sandbox's git finds a setting by itself.
func (g *Guard) sandboxReads(s sourcedSetting) bool {
	if s.file == "" || s.scope == "global" {
		return false
	}
	p, _ := g.Files.Resolve(s.file)
	return g.View.Access(p.Path) != view.Hidden
}

// requireFilters returns settings that make git stop if a filter fails, as it does when the
// sandbox lacks its program. Git would otherwise commit the unfiltered file.
func requireFilters(config gitConfig) (settings gitconfig.Settings) {
	var seen []string
	for _, s := range config {
		_, driver, _ := s.Split()
		if !s.Is("filter.*.clean filter.*.process") || slices.Contains(seen, driver) {
			continue
		}
		seen = append(seen, driver)
		prefix := "filter" + driver
		if config.last(prefix+".process").Value == "" {
			smudge := config.last(prefix + ".smudge")
			if config.last(prefix+".clean").Value == "" || smudge.Key != "" && smudge.Value == "" {
				continue
			}
			// A required filter needs a command for each direction.
			if smudge.Key == "" {
				settings = append(settings, gitconfig.Setting{Key: prefix + ".smudge", Value: "cat"})
			}
		}
		settings = append(settings, gitconfig.Setting{Key: prefix + ".required", Value: "true"})
	}
	return settings
}

// showUserFile shows the user's global ignore rules or attributes, and returns their path.
// The file is named by key, or else is name in git's own directory. The result is "" if the
// sandbox has no such file.
func (g *Guard) showUserFile(key, name string) string {
	s := g.project.config.last(key)
	path := s.path(g.Home.Path)
	if s.Key == "" {
		path = filepath.Join(g.configHome(), "git", name)
	}
	if !filepath.IsAbs(path) {
		return path
	}
	p, _ := g.Files.Resolve(path)
	if !p.IsFile() {
		return ""
	}
	// Only the user may choose what is shown, and not a file or link that a sandbox could have written.
	_, linked := g.UntrustedSymlink(p)
	if !linked && (s.file == "" || s.scope != "local" && s.scope != "worktree" && s.scope != "command" && !g.couldBeWritten(s.file)) {
		g.View.Show(p)
	}
	if g.View.Access(p.Path) != view.Hidden {
		return p.Path
	}
	g.baseline.CommitWarnings = append(g.baseline.CommitWarnings, fmt.Sprintf(
		"commits were made without git's %s file %q, which the sandbox cannot see; show it with %s", name, p.Path, fault.ReadOnly))
	return ""
}

// couldBeWritten reports whether file lies in the project, where an earlier sandbox could write.
func (g *Guard) couldBeWritten(file string) bool {
	p, _ := g.Files.Resolve(file)
	_, inProject := g.UntrustedSymlink(hostfs.Resolved{Symlinks: []hostfs.Symlink{{Path: p.Path}}})
	return inProject
}

// prepareCommitWarnings notes the ways in which a commit in the sandbox differs from the user's own.
func (g *Guard) prepareCommitWarnings() {
	b, config := &g.baseline, g.project.config
	if g.project.common == "" {
		return
	}
	b.CommitMessage = filepath.Join(g.project.own.Path, "COMMIT_EDITMSG")
	b.CommitStamp = StampOf(g.Files, b.CommitMessage)
	if s := config.last("commit.gpgsign"); s.IsTrue() && !g.sandboxReads(s) {
		b.CommitWarnings = append(b.CommitWarnings, "commits made in the sandbox are not signed, since it has no signing key")
	}
	if path := config.last("core.hookspath").path(g.Home.Path); filepath.IsAbs(path) {
		if p, _ := g.Files.Resolve(path); p.IsDir() && g.View.Covering(p.Path).Kind != view.Writable && g.View.Access(p.Path) == view.Hidden {
			b.CommitWarnings = append(b.CommitWarnings, fmt.Sprintf(
				"commits were made without the hooks in %q, which the sandbox cannot see; show them with %s", p.Path, fault.ReadOnly))
		}
	}
}
