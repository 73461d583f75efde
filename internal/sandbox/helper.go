package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

// helperTimeout bounds a helper that only has to print something.
const helperTimeout = 10 * time.Second

// helperDirs are the only places that a helper program is taken from.
func helperDirs() []string {
	return []string{"/usr/bin", "/usr/local/bin", "/bin", "/run/current-system/sw/bin"}
}

// findHelper returns the real path of the first program called name in dirs.
// The error is fs.ErrNotExist if there is none.
func findHelper(name string, dirs []string) (string, error) {
	for _, dir := range dirs {
		p, err := locate(filepath.Join(dir, name))
		if err == nil && p.info == nil {
			continue
		}
		if err == nil {
			err = checkHelper(p)
		}
		if err != nil {
			return "", fmt.Errorf("cannot trust %s: %w", filepath.Join(dir, name), err)
		}
		return p.path, nil
	}
	return "", fs.ErrNotExist
}

// checkHelper makes sure that only root could have chosen the program at p.
func checkHelper(p place) error {
	paths := []string{p.path}
	for _, step := range p.links {
		paths = append(paths, filepath.Dir(step.path))
	}
	for _, path := range paths {
		if err := checkAncestry(path); err != nil {
			return err
		}
	}
	head, err := readHead(p.path, 4)
	if err != nil {
		return err
	}
	if string(head) != "\x7fELF" {
		return fmt.Errorf("%s is not an ELF file", p.path)
	}
	return nil
}

func checkAncestry(path string) error {
	for ; ; path = filepath.Dir(path) {
		info, err := os.Lstat(path)
		switch {
		case err != nil:
			return err
		case ownerOf(info) != 0:
			return fmt.Errorf("%s belongs to uid %d, not to root", path, ownerOf(info))
		case info.Mode()&0o022 != 0:
			return fmt.Errorf("%s can be written by others than root", path)
		case path == "/":
			return nil
		}
	}
}

func findBwrap() (string, error) {
	path, err := findHelper("bwrap", helperDirs())
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", refuse("the sandbox needs bwrap, which is not in "+strings.Join(helperDirs(), ", "),
			"install the bubblewrap package")
	case err != nil:
		return "", refuse(err.Error(), "mend the owner and mode, or reinstall the bubblewrap package")
	}
	return path, nil
}

// ask runs a helper and returns the start of what it printed.
func ask(user *pidfdgroup.Credential, env []string, path string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), helperTimeout)
	defer cancel()
	var stdout, stderr boundedBuffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir, cmd.Env = "/", append([]string{}, env...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, helperTimeout
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if user != nil {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(user.UID), Gid: uint32(user.GID), Groups: groupIDs(user.Groups)}
	}
	err := cmd.Run()
	if err != nil && len(stderr) > 0 {
		err = fmt.Errorf("%w: %s", err, bytes.TrimSpace(stderr[:min(len(stderr), 200)]))
	}
	return stdout, err
}

// A boundedBuffer fails its writer after 1 MiB.
type boundedBuffer []byte

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if len(*b)+len(p) > 1<<20 {
		return 0, errors.New("over 1 MiB of output")
	}
	*b = append(*b, p...)
	return len(p), nil
}

// bwrapVersion finds the text that "bwrap --version" prints, which spares each
// launch a process. It is for the report alone: no option depends on it.
func bwrapVersion(path string) string {
	program, _ := readHead(path, 8<<20)
	for _, rest := range bytes.Split(program, []byte("bubblewrap "))[1:] {
		version, _, _ := bytes.Cut(rest[:min(len(rest), 64)], []byte{0})
		if len(version) > 0 && '0' <= version[0] && version[0] <= '9' {
			return string(version)
		}
	}
	return ""
}
