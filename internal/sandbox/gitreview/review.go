// Package gitreview does what git needs after a sandbox has ended. It carries a few kinds of
// setting from the sandbox's copies of configuration files to the real ones, disables whatever
// new the host's git would run, and names work that has vanished.
//
// Nothing is deleted: a file that is disabled or rewritten is kept beside its old name.
// Everything that is read may be hostile, and another sandbox may still be changing it.
package gitreview

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/sandbox/fsuser"
	"github.com/cgrun/cgrun/internal/sandbox/gitconfig"
	"github.com/cgrun/cgrun/internal/sandbox/gitguard"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/linkmount"
	"github.com/cgrun/cgrun/internal/sandbox/trusted"
	"github.com/cgrun/cgrun/internal/wire"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
)

// reviewTime bounds the runs of git in one review. Past it, a configuration that would need
// one counts as unreadable.
const reviewTime = 20 * time.Second

// A Review can be sent to another process.
type Review struct {
	gitguard.Baseline
	// User, if set, is whose rights root uses.
	User *pidfdgroup.Credential
}

// inUseName is a file among the copies that is locked for as long as their sandbox needs them.
const inUseName = "in-use"

// Open makes the sandbox's copies. It must run with the rights of the sandbox's user, and
// Close must follow. Until the returned file is closed, [RemoveIfUnused] leaves the copies
// alone. The file is nil if there are none.
func (r *Review) Open() (inUse *os.File, err error) {
	if r.CopyDir == "" {
		return nil, nil
	}
	if err := os.Mkdir(r.CopyDir, 0o700); err != nil {
		return nil, err
	}
	if inUse, err = os.Create(filepath.Join(r.CopyDir, inUseName)); err == nil {
		err = unix.Flock(int(inUse.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	}
	for _, c := range r.Copies {
		if err == nil {
			err = r.makeCopy(c)
		}
	}
	if err != nil {
		_ = inUse.Close()
		_ = os.RemoveAll(r.CopyDir)
		return nil, err
	}
	return inUse, nil
}

// RemoveIfUnused removes a directory of copies if the process that made it has died.
func RemoveIfUnused(dir string) error {
	if inUse, err := open(filepath.Join(dir, inUseName), unix.O_RDONLY, 0); err == nil {
		defer inUse.Close()
		if unix.Flock(int(inUse.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
			return nil
		}
	}
	return removeTree(dir)
}

func (r *Review) copyDir(c gitguard.Copy) string {
	return filepath.Join(r.CopyDir, gitguard.SharedName, c.Name)
}

func (r *Review) makeCopy(c gitguard.Copy) error {
	dir := r.copyDir(c)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if c.IsConfig {
		return errors.Join(
			os.WriteFile(dir+"/config", []byte(r.Configs[c.Path].Content), 0o600),
			os.Symlink(filepath.Join(r.SharedDir, c.Name, "config"), dir+"/link"))
	}
	for _, e := range hostfs.Real().List(c.Path, 100) {
		// A link is not followed, since it may lead to what the sandbox must not see.
		content, err := readFile(filepath.Join(c.Path, e.Name()))
		if info, infoErr := e.Info(); err == nil && infoErr == nil {
			if err := os.WriteFile(filepath.Join(dir, e.Name()), []byte(content), info.Mode().Perm()); err != nil {
				return err
			}
		}
	}
	return nil
}

// LinkMounts returns the links to mount in the sandbox, once bwrap has made it.
func (r *Review) LinkMounts() (mounts []linkmount.Mount) {
	for _, c := range r.Copies {
		if c.IsConfig {
			mounts = append(mounts, linkmount.Mount{Link: filepath.Join(r.SharedDir, c.Name, "link"), Path: c.Path})
		}
	}
	for _, path := range r.Pinned {
		mounts = append(mounts, linkmount.Mount{Link: path, Path: path})
	}
	return mounts
}

// Close reviews the repositories, adds what it did to record, and returns the warnings.
// If provisional is set, a later Close in another process returns the same results.
func (r *Review) Close(record *report.Sandbox, provisional bool) []string {
	if len(r.Tops) == 0 {
		return nil
	}
	var found findings
	if err := fsuser.As(r.User, func() error { return r.reviewOnce(&found, provisional) }); err != nil {
		found.Warnings = append(found.Warnings, "cannot check what the sandbox left for git to run: "+err.Error())
	}
	return found.into(record)
}

func (r *Review) reviewOnce(found *findings, provisional bool) error {
	if r.CopyDir == "" {
		*found = r.review()
		return nil
	}
	// Only a review changes the real files, so two must not overlap.
	if lock, err := os.Open(r.CopyDir); err == nil {
		defer lock.Close()
		for end := time.Now().Add(2 * reviewTime); unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) == unix.EWOULDBLOCK && time.Now().Before(end); {
			time.Sleep(lockPoll)
		}
	}
	saved := filepath.Join(r.CopyDir, "findings")
	if data, err := os.ReadFile(saved); err == nil {
		*found, _ = wire.Decode[findings](data)
	} else {
		*found = r.review()
	}
	if !provisional {
		return removeTree(r.CopyDir)
	}
	data, err := wire.Encode(*found)
	if err != nil {
		return err
	}
	return os.WriteFile(saved, data, 0o600)
}

// A reviewer is one review in progress.
type reviewer struct {
	*Review
	findings
	ctx   context.Context
	files hostfs.Files
}

func (r *Review) review() findings {
	ctx, cancel := context.WithTimeout(context.Background(), reviewTime)
	defer cancel()
	v := &reviewer{Review: r, ctx: ctx, files: hostfs.Real()}
	v.nameLostWorktrees(v.disableUntilSettled())
	for _, c := range r.Copies {
		if c.IsConfig {
			v.carryConfig(c)
		}
	}
	if r.CommitMessage != "" && gitguard.StampOf(v.files, r.CommitMessage) != r.CommitStamp {
		v.Warnings = append(v.Warnings, r.CommitWarnings...)
	}
	return v.findings
}

// nameLostWorktrees names the worktrees that were made in the sandbox's private storage.
func (v *reviewer) nameLostWorktrees(survey *gitguard.Survey) {
	for _, dir := range survey.GitDirs {
		if gitguard.MainGitDir(dir) == "" || !v.isWritable(dir) {
			continue
		}
		top := gitguard.WorktreePath(v.files, dir)
		isNew := v.Files[dir+"/gitdir"] != v.read(dir+"/gitdir")
		if isNew && top.Path != "" && !v.isWritable(top.Path) && !v.files.Exists(top.Path+"/.git") {
			v.note(top.Path, "", lost)
		}
	}
}

// git runs "git config" on one file, which is "-" for input. It reads no other configuration.
func (v *reviewer) git(file, input string, args ...string) (string, error) {
	program, err := trusted.Find("git", trusted.Dirs())
	if errors.Is(err, fs.ErrNotExist) {
		return "", errors.New("git is not installed")
	} else if err != nil {
		return "", err
	}
	command := trusted.Command{
		Path: program, Args: append([]string{"config", "--file", file}, args...), Input: input,
		Env: []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_DIR=" + os.DevNull},
	}
	if os.Geteuid() == 0 {
		command.User = v.User
	}
	out, err := command.Run(v.ctx)
	return string(out), err
}

// parse returns the settings in the text of a configuration file, without following includes.
func (v *reviewer) parse(content string) (gitconfig.Settings, error) {
	if content == "" {
		return nil, nil
	}
	out, err := v.git("-", content, "--no-includes", "--list", "--null")
	if err != nil {
		return nil, fmt.Errorf("git cannot read it: %w", err)
	}
	return gitconfig.ParseList(out), nil
}
