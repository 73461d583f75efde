// Package trusted finds and runs the host's programs that a sandbox relies on,
// bwrap and git. It accepts only a program that nobody but root could have replaced.
package trusted

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/sandbox/fsuser"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

// helperTimeout bounds a helper that only has to print something.
const helperTimeout = 10 * time.Second

// Dirs returns the only directories that a helper program, such as bwrap or
// git, is taken from. PATH is never searched.
func Dirs() []string {
	return []string{"/usr/bin", "/usr/local/bin", "/bin", "/run/current-system/sw/bin"}
}

// Find returns the real path of the first program called name in dirs.
// The error is fs.ErrNotExist if there is none. It is another error if a user
// other than root could have replaced the program.
func Find(name string, dirs []string) (string, error) {
	for _, dir := range dirs {
		p, err := hostfs.Real().Resolve(filepath.Join(dir, name))
		if err == nil && p.Info == nil {
			continue
		}
		if err == nil {
			err = checkHelper(p)
		}
		if err != nil {
			return "", fmt.Errorf("cannot trust %s: %w", filepath.Join(dir, name), err)
		}
		return p.Path, nil
	}
	return "", fs.ErrNotExist
}

// checkHelper makes sure that only root could have chosen the program at p.
func checkHelper(p hostfs.Resolved) error {
	paths := []string{p.Path}
	for _, symlink := range p.Symlinks {
		paths = append(paths, filepath.Dir(symlink.Path))
	}
	for _, path := range paths {
		if err := hostfs.Real().CheckRootOnly(path); err != nil {
			return err
		}
	}
	head, err := hostfs.Real().ReadHead(p.Path, 4)
	if err != nil {
		return err
	}
	if string(head) != "\x7fELF" {
		return fmt.Errorf("%s is not an ELF file", p.Path)
	}
	return nil
}

// A Command is a run of a program that Find returned.
type Command struct {
	Path string
	// Args do not include the program's name, and Env is the whole environment.
	Args, Env []string
	Input     string
	// User, if set, is who it runs as.
	User *pidfdgroup.Credential
}

// Run returns the program's output. It fails after 10 seconds or 4 MiB.
func (c Command) Run(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, helperTimeout)
	defer cancel()
	var stdout, stderr boundedBuffer
	cmd := exec.CommandContext(ctx, c.Path, c.Args...)
	cmd.Dir, cmd.Env = "/", append([]string{}, c.Env...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, helperTimeout
	if c.Input != "" {
		cmd.Stdin = strings.NewReader(c.Input)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if user := c.User; user != nil {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(user.UID), Gid: uint32(user.GID), Groups: fsuser.GroupIDs(user.Groups)}
	}
	err := cmd.Run()
	if err != nil && len(stderr) > 0 {
		err = fmt.Errorf("%w: %s", err, bytes.TrimSpace(stderr[:min(len(stderr), 200)]))
	}
	return stdout, err
}

// A boundedBuffer fails its writer after 4 MiB.
type boundedBuffer []byte

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if len(*b)+len(p) > 4<<20 {
		return 0, errors.New("over 4 MiB of output")
	}
	*b = append(*b, p...)
	return len(p), nil
}
