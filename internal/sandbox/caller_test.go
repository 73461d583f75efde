package sandbox_test

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/sandbox/pid1"
	"github.com/cgrun/cgrun/internal/testhost"
)

// Each case starts this test binary with the init's arguments, and a socket whose
// other end is closed. An init that accepts the role finds no order, and exits with 0.
func TestTheInitRoleIsRefusedOutsideASandbox(t *testing.T) {
	testhost.Need(t, testhost.Root|testhost.Disposable)
	dir, err := os.MkdirTemp("/var/lib", "cgrun-test") // /tmp may ignore set-user-ID bits.
	must.Do(t, err)
	defer os.RemoveAll(dir)
	self, err := os.ReadFile("/proc/self/exe")
	must.Do(t, err)
	must.Do(t, os.WriteFile(dir+"/plain", self, 0o755))
	must.Do(t, os.WriteFile(dir+"/setuid", self, 0o755))
	must.Do(t, os.Chown(dir+"/setuid", 4321, 4321))
	must.Do(t, os.Chmod(dir+"/setuid", 0o755|os.ModeSetuid))
	for _, c := range []struct {
		program    string
		namespaces uintptr
		noSocket   bool
		want       string
	}{
		{"plain", syscall.CLONE_NEWPID, false, ""},
		{"plain", 0, false, "not PID 1"},
		{"plain", syscall.CLONE_NEWPID, true, "refused: descriptor 3"},
		{"setuid", syscall.CLONE_NEWPID, false, "set-user-ID"},
	} {
		conn, socket, err := fdpass.Pair[pid1.Order, pid1.Notice]()
		must.Do(t, err)
		must.Do(t, conn.Close())
		cmd := exec.Cmd{
			Path: dir + "/" + c.program, Args: []string{pid1.PathByDescriptor, pid1.Role},
			ExtraFiles: []*os.File{socket}, SysProcAttr: &syscall.SysProcAttr{Cloneflags: c.namespaces},
		}
		if c.noSocket {
			cmd.ExtraFiles = nil
		}
		out, err := cmd.CombinedOutput()
		must.Do(t, socket.Close())
		if (err == nil) != (c.want == "") || !strings.Contains(string(out), c.want) {
			t.Errorf("%+v: %v, %s", c, err, out)
		}
	}
}
