package gitguard

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
)

// gitConfig is what the sandbox needs to know of git's configuration.
type gitConfig struct {
	// name and email are the user's, from outside the repository.
	name, email string
	// worktree is core.worktree, as written.
	worktree string
	// hooks has every core.hooksPath, since the one in force can change.
	hooks []string
	// includes are the other files that the configuration reads, or would.
	includes []string
}

// readGitConfig asks git itself, since includes, conditional ones too, decide
// both the identity and what must be protected. "git config" runs nothing
// that a repository names. Outside a repository, repo is the zero value.
func (g *Guard) readGitConfig(repo repository) gitConfig {
	env := []string{"HOME=" + g.Home.Path}
	global := g.Files.Exists(filepath.Join(g.Home.Path, ".gitconfig")) || g.Files.Exists(filepath.Join(g.Home.Path, ".config/git/config"))
	env, global = append(env, g.options.ConfigEnv...), global || len(g.options.ConfigEnv) > 0
	args := []string{"config", "--list", "--null", "--show-scope", "--show-origin"}
	if repo.common != "" {
		env = append(env, "GIT_DIR="+repo.own.Path)
		// An earlier sandbox may have removed HEAD. git then does not recognise the
		// repository and ignores its configuration, so those files are named outright.
		args = append([]string{
			"-c", "include.path=" + filepath.Join(repo.common, "config"),
			"-c", "include.path=" + filepath.Join(repo.own.Path, "config.worktree"),
		}, args...)
	} else if !global {
		return gitConfig{}
	}
	out, err := g.options.RunGit(env, args)
	if errors.Is(err, fs.ErrNotExist) {
		return gitConfig{}
	}
	if err != nil {
		g.Warnings = append(g.Warnings, fmt.Sprintf(
			"cannot read git's configuration, so the sandbox has no identity and does not protect core.hooksPath or included files: %q", err))
	}
	return parseGitConfig(string(out), g.Home.Path)
}

// parseGitConfig reads records of the form scope NUL origin NUL key LF value NUL.
func parseGitConfig(out, home string) gitConfig {
	var c gitConfig
	for fields := strings.Split(out, "\x00"); len(fields) > 3; fields = fields[3:] {
		scope, origin := fields[0], strings.TrimPrefix(fields[1], "file:")
		key, value, _ := strings.Cut(fields[2], "\n")
		path := value
		if strings.HasPrefix(value, "~/") {
			path = home + value[1:]
		}
		switch {
		case key == "user.name" && scope == "global":
			c.name = value
		case key == "user.email" && scope == "global":
			c.email = value
		case key == "core.worktree":
			c.worktree = value
		case key == "core.hookspath":
			if path != "" && !slices.Contains(c.hooks, path) {
				c.hooks = append(c.hooks, path)
			}
		case key == "include.path", strings.HasPrefix(key, "includeif.") && strings.HasSuffix(key, ".path"):
			if value != "" && filepath.IsAbs(origin) {
				c.includes = append(c.includes, hostfs.Abs(filepath.Dir(origin), path))
			}
		}
	}
	return c
}

// identity returns a configuration with the user's name and address alone.
// The rest of the user's may hold tokens, and names programs and keys that
// the sandbox lacks.
func (c gitConfig) identity() string {
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	var text string
	if c.name != "" {
		text += "\tname = \"" + quote.Replace(c.name) + "\"\n"
	}
	if c.email != "" {
		text += "\temail = \"" + quote.Replace(c.email) + "\"\n"
	}
	if text == "" {
		return ""
	}
	return "[user]\n" + text
}

// submoduleTop returns a submodule's work tree, from the line that git writes
// for it. Asking git would cost a process for each submodule.
func (g *Guard) submoduleTop(gitDir string) string {
	config, _ := g.Files.ReadHead(filepath.Join(gitDir, "config"), 1<<16)
	_, rest, found := strings.Cut(string(config), "\n\tworktree = ")
	path, _, _ := strings.Cut(rest, "\n")
	if top, err := g.Files.Resolve(hostfs.Abs(gitDir, strings.Trim(path, `"`))); found && err == nil && top.IsDir() {
		return top.Path
	}
	return ""
}
