package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/fsuser"
	"github.com/cgrun/cgrun/internal/sandbox/gitguard"
	"github.com/cgrun/cgrun/internal/sandbox/trusted"
	"github.com/cgrun/cgrun/internal/state/layout"
	"github.com/cgrun/cgrun/pkg/report"
)

func (s *Sandbox) gitOptions() gitguard.Options {
	options := gitguard.Options{ReadOnly: s.policy.Git == GitReadOnly, RunGit: s.runGit, NewCopyDir: s.newGitCopyDir}
	for _, variable := range os.Environ() {
		if s.User == nil && (strings.HasPrefix(variable, "XDG_CONFIG_HOME=") || strings.HasPrefix(variable, "GIT_CONFIG_")) {
			options.ConfigEnv = append(options.ConfigEnv, variable)
		}
	}
	return options
}

func (s *Sandbox) runGit(env, args []string) ([]byte, error) {
	git, err := trusted.Find("git", trusted.Dirs())
	if errors.Is(err, fs.ErrNotExist) {
		if other, lookErr := exec.LookPath("git"); lookErr == nil {
			return nil, fmt.Errorf("git is only at %s, and cgrun runs it only from %s", other, strings.Join(trusted.Dirs(), ", "))
		}
	}
	if err != nil {
		return nil, err
	}
	return trusted.Command{Path: git, Args: args, Env: env, User: s.User}.Run(context.Background())
}

// newGitCopyDir chooses a place in the user's runtime directory, which no sandbox can see.
func (s *Sandbox) newGitCopyDir() string {
	dir, err := layout.MakeRuntimeDirOf(s.builder.UID)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return ""
	}
	return filepath.Join(dir, layout.GitCopiesPrefix+strings.ToLower(rand.Text()[:12]))
}

// openGit makes the sandbox's copies of git's files.
func (s *Sandbox) openGit() error {
	err := fsuser.As(s.User, func() (err error) {
		s.gitCopiesInUse, err = s.plan.Git.Open()
		return err
	})
	if err != nil {
		return fault.New(report.CodeFailed, fault.Git, "cannot copy git's configuration for the sandbox: "+err.Error(), "make room, or run with "+fault.Git.Is(string(GitReadOnly)))
	}
	return nil
}
