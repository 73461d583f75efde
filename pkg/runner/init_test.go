package runner_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
)

// copyOfProgram returns a copy of this executable, with that mode, that every user can reach.
func copyOfProgram(t *testing.T, mode os.FileMode) string {
	t.Helper()
	// /tmp may be mounted nosuid.
	dir, err := os.MkdirTemp("/var/lib", "cgrun-test-")
	must.Do(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	program, err := os.ReadFile("/proc/self/exe")
	path := filepath.Join(dir, "program")
	must.Do(t, errors.Join(err, os.Chmod(dir, 0o755), os.WriteFile(path, program, 0o700), os.Chmod(path, mode)))
	return path
}

func TestAHelperTakesOrdersOnlyFromItsOwnCaller(t *testing.T) {
	testhost.Need(t, testhost.Root|testhost.Disposable)
	nobody := &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	plain, setUID, setGID := copyOfProgram(t, 0o755), copyOfProgram(t, 0o755|os.ModeSetuid), copyOfProgram(t, 0o755|os.ModeSetgid)
	const byGrandchild = `(exec -a cgrun-supervisor "$0"); exit`
	for _, c := range []struct {
		refusal string
		cmd     *exec.Cmd
	}{
		{"set-user-ID", &exec.Cmd{Path: setUID, Args: []string{"cgrun-supervisor"}, SysProcAttr: nobody}},
		{"set-user-ID", &exec.Cmd{Path: setUID, Args: []string{"cgrun-standby", "id", ""}, SysProcAttr: nobody}},
		{"set-group-ID", &exec.Cmd{Path: setGID, Args: []string{"cgrun-supervisor"}, SysProcAttr: nobody}},
		{"made by user 0", &exec.Cmd{Path: plain, Args: []string{"cgrun-supervisor"}, SysProcAttr: nobody}},
		{"made by user 0", &exec.Cmd{Path: plain, Args: []string{"cgrun-standby", "id", ""}, SysProcAttr: nobody}},
		{"not the parent", exec.Command("bash", "-c", byGrandchild, plain)},
	} {
		ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		must.Do(t, err)
		own, given := os.NewFile(uintptr(ends[0]), "own end"), os.NewFile(uintptr(ends[1]), "given end")
		// A helper that does not refuse then reads end of file, and does not wait.
		must.Do(t, unix.Shutdown(ends[0], unix.SHUT_WR))
		c.cmd.ExtraFiles = []*os.File{given, given}
		output, err := c.cmd.CombinedOutput()
		must.Do(t, errors.Join(own.Close(), given.Close()))
		if err == nil || !strings.Contains(string(output), ": refused: ") || !strings.Contains(string(output), c.refusal) {
			t.Errorf("%s %q gave %v: %s", c.cmd.Path, c.cmd.Args, err, output)
		}
	}
}
