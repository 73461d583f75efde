package bwrap

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// gitConfig is what the sandbox needs to know of git's configuration.
type gitConfig struct {
	// name and email are the user's, from outside the repository.
	name, email string
	// worktree is core.worktree and hooks core.hooksPath, as written.
	worktree, hooks string
	// includes are the other files that the configuration reads, or would.
	includes []string
}

// readGitConfig asks git itself, since includes, conditional ones too, decide
// both the identity and what must be protected. "git config" runs nothing
// that a repository names. gitDir is "" outside a repository.
func (l *layout) readGitConfig(gitDir string) gitConfig {
	env := []string{"HOME=" + l.home.path}
	global := exists(filepath.Join(l.home.path, ".gitconfig")) || exists(filepath.Join(l.home.path, ".config/git/config"))
	for _, name := range []string{"XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"} {
		if value := os.Getenv(name); value != "" && l.user == nil {
			env, global = append(env, name+"="+value), true
		}
	}
	if gitDir != "" {
		env = append(env, "GIT_DIR="+gitDir)
	} else if !global {
		return gitConfig{}
	}
	git, err := findHelper("git", helperDirs())
	if errors.Is(err, fs.ErrNotExist) {
		return gitConfig{}
	}
	var out []byte
	if err == nil {
		out, err = ask(l.user, env, git, "config", "--list", "--null", "--show-scope", "--show-origin")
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
			c.hooks = path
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
