package launch

import (
	"context"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// Probe returns the refusal that a sandbox would meet on this host because
// bubblewrap is missing or cannot make its namespaces. It runs bubblewrap as user,
// or as the caller if that is nil, but runs no command in it.
func Probe(ctx context.Context, user *syscall.Credential) error {
	bwrap, err := FindBwrap()
	if err != nil {
		return err
	}
	// No program has this name, so bubblewrap fails at its very last step at best.
	const noCommand = "/proc/no-command"
	cmd := exec.CommandContext(ctx, bwrap.Path, "--unshare-user", "--unshare-pid", "--unshare-net", "--die-with-parent",
		"--ro-bind", "/", "/", "--proc", "/proc", noCommand)
	var stderr strings.Builder
	cmd.Dir, cmd.Env, cmd.Stderr, cmd.SysProcAttr = "/", []string{}, &stderr, &syscall.SysProcAttr{Credential: user}
	cmd.WaitDelay = time.Second
	// Only its words count. The caller may be a subreaper that takes the status.
	_ = cmd.Run()
	if stderr.Len() == 0 || strings.Contains(stderr.String(), noCommand) {
		return nil
	}
	return diagnose(strings.TrimSpace(stderr.String()), readSysctl)
}
