package scope

import (
	"bufio"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/report"
)

const roleVariable = "SCOPE_TEST_ROLE"

func TestMain(m *testing.M) {
	if os.Getenv(roleVariable) == "enrol" {
		enrolAndWait()
		return
	}
	m.Run()
}

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// isChild reports whether this is the process that inChild started.
func isChild() bool { return os.Getenv(roleVariable) == "child" }

// inChild runs the current test again in a process that starts in the cgroup
// directory, and so may move or change itself.
func inChild(t *testing.T, dir string, cloneFlags uintptr) {
	t.Helper()
	home := open(t, dir)
	cmd := exec.CommandContext(patient(t), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), roleVariable+"=child")
	cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: home.fd(), Unshareflags: cloneFlags}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func open(t *testing.T, dir string) *Cgroup {
	t.Helper()
	c, err := Open(dir)
	must.Do(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func place(t *testing.T, o Options) Placement {
	t.Helper()
	p, err := Place(o)
	must.Do(t, err)
	data, err := p.MarshalBinary()
	var sent Placement
	must.Do(t, errors.Join(err, sent.UnmarshalBinary(data)))
	return sent
}

// create makes a scope, and a group in it.
func create(t *testing.T, o Options) (*Scope, *Cgroup) {
	t.Helper()
	s, err := place(t, o).Create()
	must.Do(t, err)
	group, err := s.NewLeaf("main")
	must.Do(t, err)
	t.Cleanup(func() { _ = errors.Join(group.Close(), s.Close()) })
	must.Do(t, s.Verify())
	return s, group
}

// createFresh is create in a parent of the test's own.
func createFresh(t *testing.T, arguments ...string) (*Scope, *Cgroup) {
	t.Helper()
	o := options(t, arguments...)
	o.Parent = testhost.NewCgroup(t)
	return create(t, o)
}

func shellIn(t *testing.T, c *Cgroup, script string) *exec.Cmd {
	cmd := exec.CommandContext(patient(t), "sh", "-c", script)
	cmd.Dir = c.Dir().Name()
	cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: c.fd()}
	return cmd
}

// startIn starts a script in the cgroup, and in its directory, and returns
// when it has printed a line.
func startIn(t *testing.T, c *Cgroup, script string) *exec.Cmd {
	t.Helper()
	cmd := shellIn(t, c, script)
	out, err := cmd.StdoutPipe()
	must.Do(t, err)
	must.Do(t, cmd.Start())
	t.Cleanup(func() { _ = errors.Join(cmd.Process.Kill(), cmd.Wait()) })
	_, err = bufio.NewReader(out).ReadString('\n')
	must.Do(t, err)
	return cmd
}

const sleeper = "echo; exec sleep 600"

func wantDeathBy(t *testing.T, cmd *exec.Cmd, sig syscall.Signal) {
	t.Helper()
	_ = cmd.Wait()
	if got, want := cmd.ProcessState.String(), "signal: "+sig.String(); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// wantFile reads a file by its path, not through the code under test.
func wantFile(t *testing.T, dir, name, want string) {
	t.Helper()
	got, err := os.ReadFile(filepath.Join(dir, name))
	if strings.TrimSpace(string(got)) != want || err != nil {
		t.Errorf("%s/%s: got %q, %v; want %q", dir, name, got, err, want)
	}
}

func wantNoChildren(t *testing.T, dir string) {
	t.Helper()
	if left, _ := filepath.Glob(dir + "/*/" + procsFile); left != nil {
		t.Errorf("left behind: %v", left)
	}
}

// wantRefusal wants one that no waiver can pass, with these words in it.
func wantRefusal(t *testing.T, err error, words ...string) {
	t.Helper()
	refusal, ok := errors.AsType[*report.Error](err)
	if !ok || refusal.Remedy == "" || errors.Is(err, ErrUnavailable) {
		t.Fatalf("got %v, want a final refusal with a remedy", err)
	}
	withoutOthersFlags := strings.ReplaceAll(err.Error(), "journalctl --user", "")
	if refusal.Code == "" || strings.Contains(withoutOthersFlags, " --") {
		t.Errorf("%#v has no code, or names a flag", refusal)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q lacks %q", err, word)
		}
	}
}
