package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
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
// that a repository names. repo has no directories outside a repository.
func (l *layout) readGitConfig(repo repository) gitConfig {
	env := []string{"HOME=" + l.home.path}
	global := exists(filepath.Join(l.home.path, ".gitconfig")) || exists(filepath.Join(l.home.path, ".config/git/config"))
	for _, name := range []string{"XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"} {
		if value := os.Getenv(name); value != "" && l.user == nil {
			env, global = append(env, name+"="+value), true
		}
	}
	args := []string{"config", "--list", "--null", "--show-scope", "--show-origin"}
	if repo.common != "" {
		env = append(env, "GIT_DIR="+repo.own.path)
		// git passes over the files of a repository that it does not recognise,
		// and a sandbox can take HEAD away for the length of a run.
		args = append([]string{
			"-c", "include.path=" + filepath.Join(repo.common, "config"),
			"-c", "include.path=" + filepath.Join(repo.own.path, "config.worktree"),
		}, args...)
	} else if !global {
		return gitConfig{}
	}
	git, err := findHelper("git", helperDirs())
	if errors.Is(err, fs.ErrNotExist) {
		return gitConfig{}
	}
	var out []byte
	if err == nil {
		out, err = ask(l.user, env, git, args...)
	}
	if err != nil {
		l.warnings = append(l.warnings, fmt.Sprintf(
			"cannot read git's configuration, so the sandbox has no identity and does not protect core.hooksPath or included files: %q", err))
	}
	return parseGitConfig(string(out), l.home.path)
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
				c.includes = append(c.includes, from(filepath.Dir(origin), path))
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
func submoduleTop(gitDir string) string {
	config, _ := readHead(filepath.Join(gitDir, "config"), 1<<16)
	_, rest, found := strings.Cut(string(config), "\n\tworktree = ")
	path, _, _ := strings.Cut(rest, "\n")
	if top, err := locate(from(gitDir, strings.Trim(path, `"`))); found && err == nil && top.isDir() {
		return top.path
	}
	return ""
}
