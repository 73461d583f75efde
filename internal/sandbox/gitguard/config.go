package gitguard

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/gitconfig"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/text"
	"github.com/cgrun/cgrun/pkg/report"
)

// gitConfig is a repository's whole configuration, in the order in which git reads it.
type gitConfig []sourcedSetting

type sourcedSetting struct {
	gitconfig.Setting
	// scope is "system", "global", "local", "worktree" or "command".
	scope string
	// file is where the setting is written, or "" if it comes from a variable.
	file string
}

// readGitConfig asks git itself, since includes, conditional ones too, decide
// both the user's settings and what must be protected. "git config" runs nothing
// that a repository names. Outside a repository, repo is the zero value.
func (g *Guard) readGitConfig(repo repository) gitConfig {
	env := append([]string{"HOME=" + g.Home.Path}, g.options.ConfigEnv...)
	args := []string{"config", "--list", "--null", "--show-scope", "--show-origin"}
	if repo.common != "" {
		env = append(env, "GIT_DIR="+repo.own.Path)
		// An earlier sandbox may have removed HEAD. git then does not recognise the
		// repository and ignores its configuration, so those files are named outright.
		args = append([]string{
			"-c", "include.path=" + filepath.Join(repo.common, "config"),
			"-c", "include.path=" + filepath.Join(repo.own.Path, "config.worktree"),
		}, args...)
	} else if len(g.options.ConfigEnv) == 0 && !g.Files.Exists(g.Home.Path+"/.gitconfig") && !g.Files.Exists(g.Home.Path+"/.config/git") {
		return nil
	}
	out, err := g.options.RunGit(env, args)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		g.lacksGit = true
		if repo.common != "" && g.mayNameOtherFiles(repo.common) {
			g.err = cmp.Or(g.err, error(fault.New(report.CodeUnsafe, fault.Git,
				"cannot read git's configuration, which names hooks or other files to protect: git is not installed", "install git")))
		}
	case err != nil:
		g.refuseConfig(err)
	}
	return parseGitConfig(string(out))
}

func (g *Guard) refuseConfig(err error) {
	g.err = cmp.Or(g.err, error(fault.New(report.CodeUnsafe, fault.Git,
		"cannot read git's configuration, which says what to protect: "+text.Line(err.Error()), "correct that, and check with \"git config -l\"")))
}

// mayNameOtherFiles reports whether a git directory's configuration could have a
// core.hooksPath or an include.
func (g *Guard) mayNameOtherFiles(gitDir string) bool {
	return g.configMentions(gitDir, "hookspath", "[include")
}

// configMentions looks for words in a git directory's configuration. Asking git would cost a
// process for each submodule.
func (g *Guard) configMentions(gitDir string, words ...string) bool {
	return slices.ContainsFunc([]string{"config", "config.worktree"}, func(name string) bool {
		content, _ := g.Files.ReadHead(filepath.Join(gitDir, name), MaxFile)
		lower := strings.ToLower(string(content))
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(lower, word) })
	})
}

// parseGitConfig reads records of the form scope NUL origin NUL key LF value NUL.
func parseGitConfig(out string) (c gitConfig) {
	for fields := strings.Split(out, "\x00"); len(fields) > 3; fields = fields[3:] {
		s := sourcedSetting{Setting: gitconfig.Parse(fields[2]), scope: fields[0]}
		if file, ok := strings.CutPrefix(fields[1], "file:"); ok && filepath.IsAbs(file) {
			s.file = file
		}
		c = append(c, s)
	}
	return c
}

// last returns the setting that is in force for a key, or the zero value.
func (c gitConfig) last(key string) sourcedSetting {
	for _, s := range slices.Backward(c) {
		if s.Key == key {
			return s
		}
	}
	return sourcedSetting{}
}

// path returns the value with a leading ~/ expanded.
func (s sourcedSetting) path(home string) string {
	if strings.HasPrefix(s.Value, "~/") {
		return home + s.Value[1:]
	}
	return s.Value
}

// hooksPaths returns every core.hooksPath, since the one in force can change.
func (c gitConfig) hooksPaths(home string) (paths []string) {
	for _, s := range c {
		if path := s.path(home); s.Key == "core.hookspath" && path != "" && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// files returns the user's configuration files, and those that are included or would be.
func (c gitConfig) files(home string) (paths []string) {
	for _, s := range c {
		if s.file == "" {
			continue
		}
		if s.scope == "global" {
			paths = append(paths, s.file)
		}
		if s.Is("include.path includeif.*.path") && s.Value != "" {
			paths = append(paths, hostfs.Abs(filepath.Dir(s.file), s.path(home)))
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}
