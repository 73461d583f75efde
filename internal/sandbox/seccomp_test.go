package sandbox_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
)

// Each call is one that would do nothing even if it were allowed: the ioctls
// go to /dev/null, and the rest have no valid arguments.
func TestSeccompDenies(t *testing.T) {
	b := newBench(t)
	calls := map[string][]uint64{
		"TIOCSTI":               {unix.SYS_IOCTL, 0, unix.TIOCSTI},
		"TIOCSTI with high bit": {unix.SYS_IOCTL, 0, 1<<32 | unix.TIOCSTI},
		"TIOCLINUX":             {unix.SYS_IOCTL, 0, unix.TIOCLINUX},
		"vsock":                 {unix.SYS_SOCKET, unix.AF_VSOCK, 99},
		"add_key":               {unix.SYS_ADD_KEY, 0, 0},
		"request_key":           {unix.SYS_REQUEST_KEY, 0, 0},
		"keyctl":                {unix.SYS_KEYCTL, 9999, 0},
		"bpf":                   {unix.SYS_BPF, 9999, 0},
		"userfaultfd":           {unix.SYS_USERFAULTFD, 0xffff, 0},
		"io_uring_setup":        {unix.SYS_IO_URING_SETUP, 0, 0},
		"io_uring_enter":        {unix.SYS_IO_URING_ENTER, 0, 0},
		"io_uring_register":     {unix.SYS_IO_URING_REGISTER, 0, 0},
	}
	script := "import ctypes\nlibc = ctypes.CDLL(None, use_errno=True)\n"
	var want []string
	add := func(name string, call []uint64, errno unix.Errno) {
		script += fmt.Sprintf("libc.syscall(*map(ctypes.c_long, [%d, %d, %d, 0, 0, 0])); print(%q, ctypes.get_errno())\n", call[0], call[1], call[2], name)
		want = append(want, fmt.Sprintf("%s %d\n", name, errno))
	}
	for name, call := range calls {
		add(name, call, unix.EPERM)
	}
	add("another ioctl", []uint64{unix.SYS_IOCTL, 0, unix.TCGETS}, unix.ENOTTY)
	o, err := b.run("python3", "-c", script)
	must.Do(t, err)
	contains(t, o.output, want...)
}

func TestToolchainsWork(t *testing.T) {
	testhost.Need(t, testhost.Go|testhost.Disposable)
	b := newBench(t)
	goroot, err := exec.Command("go", "env", "GOROOT").Output()
	must.Do(t, err)
	gocache, err := exec.Command("go", "env", "GOCACHE").Output()
	must.Do(t, err)
	root, cache := strings.TrimSpace(string(goroot)), strings.TrimSpace(string(gocache))
	b.policy.ReadOnly, b.policy.Writable = []string{root}, []string{cache}
	b.request.Env[0] += ":/usr/local/bin:" + filepath.Join(root, "bin")
	b.request.Env = append(b.request.Env, "GOCACHE="+cache, "CGO_ENABLED=0")
	contains(t, b.inside(`
		printf '#include <stdio.h>\nint main(void) { puts("from C"); }' >hello.c; gcc -o /tmp/hello hello.c; /tmp/hello; rm hello.c
		python3 -c 'import multiprocessing; print("from Python", multiprocessing.Pool(1).map(abs, [-1]))'
		node -e 'require("fs").promises.readFile("/etc/passwd").then(() => console.log("from Node"))'
		echo 'module m' >go.mod; printf 'package m\nimport "testing"\nfunc TestM(t *testing.T) { t.Log("from Go") }' >m_test.go; go test -vet=off -v`,
	).output, "from C", "from Python [1]", "from Node", "from Go")
}
