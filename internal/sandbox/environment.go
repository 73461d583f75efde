package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/sandbox/view"
)

// HarmlessVariables returns the variables that a sandboxed command inherits
// when it is given no environment of its own.
func HarmlessVariables() []string {
	return []string{
		"PATH", "HOME", "USER", "LOGNAME", "SHELL",
		"TERM", "COLORTERM", "NO_COLOR", "COLUMNS", "LINES",
		"LANG", "LANGUAGE", "TZ",
		// Not "LC_*": ssh forwards those, so people put tokens in them.
		"LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME",
		"GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL",
	}
}

func harmlessEnvironment() []string {
	env := []string{}
	for _, name := range HarmlessVariables() {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// Environ returns env with the sandbox's own variables added, for a further
// command. Nil stands for the first command's environment.
func (s *Sandbox) Environ(env []string) []string {
	if env == nil {
		env = s.Env
	}
	env = s.Secrets.ConcealEnv(env)
	if home, ok := lookupEnv(env, "HOME"); s.bundle == nil && (!ok || s.builder.Home.Path == view.FallbackHome && home == s.Home) {
		env = overlay(env, []string{"HOME=" + s.builder.Home.Path})
	}
	env = s.withStepsProgram(overlay(s.builder.Variables, env))
	// The caller's PATH may lack /bin, if that is /usr/bin on the host. In another
	// root the two can differ.
	if path, ok := lookupEnv(env, "PATH"); ok && s.policy.Rootfs != "" {
		for _, dir := range []string{"/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin"} {
			if !slices.Contains(filepath.SplitList(path), dir) {
				path += ":" + dir
			}
		}
		env = overlay(env, []string{"PATH=" + path})
	}
	if s.policy.SSHAgent {
		env = overlay(env, []string{"SSH_AUTH_SOCK=" + view.AgentSocket})
	}
	return overlay(env, slices.Concat(s.bridge.Variables(), s.secretVariables()))
}

func lookupEnv(env []string, name string) (string, bool) {
	for _, entry := range env {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value, true
		}
	}
	return "", false
}

// overlay returns base with the variables of top added or replaced.
func overlay(base, top []string) []string {
	env := slices.DeleteFunc(append([]string{}, base...), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		_, replaced := lookupEnv(top, name)
		return replaced
	})
	return append(env, top...)
}
