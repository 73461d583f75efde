package e2e_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
)

// patience bounds every wait for something that should happen soon, on a loaded, emulated machine.
var patience time.Duration

func init() {
	flag.DurationVar(&patience, "patience", 90*time.Second, "fail a wait after this long")
}

// An arena is one test's surroundings: a directory, an environment, a judge and a bystander.
//
// When the test ends, the arena fails it if the bystander was signalled, a process of the test
// is left, a report below the directory breaks the schema, or a report's cgroup still exists.
type arena struct {
	*judge
	t    *testing.T
	root string   // holds all of the test's files
	dir  string   // commands start here; every user may write to it
	env  []string // and get this environment
	// untidy allows the test to leave processes, which the arena then kills.
	untidy bool
}

// newArena skips the test unless the host has the features and can run cgrun with every layer.
// A test that needs testhost.NoGroupSignals does without that layer.
func newArena(t *testing.T, needs ...testhost.Feature) *arena {
	t.Helper()
	if !slices.ContainsFunc(needs, func(f testhost.Feature) bool { return f&testhost.NoGroupSignals != 0 }) {
		needs = append(needs, testhost.GroupSignals)
	}
	return newArenaOnAnyKernel(t, needs...)
}

// newArenaOnAnyKernel is newArena for a test that copes with a kernel without group signals.
func newArenaOnAnyKernel(t *testing.T, needs ...testhost.Feature) *arena {
	t.Helper()
	backend := testhost.Systemd
	if testhost.Has(testhost.NoSystemd) {
		backend = testhost.Cgroup
	}
	testhost.Need(t, append(needs, backend)...)

	root, err := os.MkdirTemp("", "e2e-")
	must.Do(t, err)
	t.Cleanup(func() { removeAll(t, root) })
	a := &arena{t: t, root: root, dir: root + "/work", judge: newJudge(t, filepath.Join(kit, filepath.Base(root)))}
	must.Do(t, os.Chmod(root, 0o755))
	for _, name := range []string{"/work", "/home", "/tmp"} {
		must.Do(t, errors.Join(os.Mkdir(root+name, 0), os.Chmod(root+name, 0o777)))
	}
	a.env = []string{"HOME=" + root + "/home", "TMPDIR=" + root + "/tmp", "KIT=" + kit, "JUDGE=" + a.socket, "LANG=C.UTF-8", "TERM=xterm"}
	for name := range strings.FieldsSeq("PATH USER XDG_RUNTIME_DIR GOCACHE GOMODCACHE GOFLAGS GOPROXY GOTOOLCHAIN CGO_ENABLED") {
		if value, ok := os.LookupEnv(name); ok {
			a.env = append(a.env, name+"="+value)
		}
	}
	watchBystander(t)
	t.Cleanup(func() {
		a.sweep()
		a.checkReports()
	})
	return a
}

// removeAll also removes what the test made unreadable, or made through sudo.
func removeAll(t *testing.T, dir string) {
	if os.RemoveAll(dir) == nil {
		return
	}
	command := []string{"sh", "-c", `chmod -R u+rwX "$0"; rm -rf --one-file-system "$0"`, dir}
	if testhost.Has(testhost.Disposable | testhost.User) {
		command = append([]string{"sudo"}, command...)
	}
	if out, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
		t.Errorf("removing %s: %v\n%s", dir, err, out)
	}
}

// eventually fails the test unless check returns nil within the patience.
func eventually(t testing.TB, check func() error) {
	t.Helper()
	must.Do(t, poll(patience, check))
}

func poll(limit time.Duration, check func() error) error {
	deadline := time.Now().Add(limit)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %v: %w", limit, err)
		}
		time.Sleep(pause)
	}
}

// path resolves a name in the arena's directory.
func (a *arena) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(a.dir, name)
}

// command prepares a command in the arena. It is killed if it still runs when the test ends.
func (a *arena) command(argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(a.t.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = a.dir, slices.Clone(a.env)
	return cmd
}

// A job is a command that runs in the background, as the leader of a process group.
type job struct {
	*process
	t   *testing.T
	cmd *exec.Cmd
	out string // the stem of the files that take its output
}

// An ending is how a job ended.
type ending struct {
	status         string // "0", "124" or "SIGINT"
	stdout, stderr string
}

// start starts a job, which the judge then knows by that name. Its output goes to the files
// NAME.out and NAME.err, so that waiting for it is never waiting for a leftover to close a pipe.
func (a *arena) start(name string, argv ...string) *job {
	a.t.Helper()
	return a.startCommand(name, a.path(name), a.command(argv...))
}

// startCommand is start for a prepared command, whose output goes to out.out and out.err.
func (a *arena) startCommand(name, out string, cmd *exec.Cmd) *job {
	a.t.Helper()
	stdout, err := os.Create(out + ".out")
	must.Do(a.t, err)
	defer stdout.Close()
	stderr, err := os.Create(out + ".err")
	must.Do(a.t, err)
	defer stderr.Close()
	pidfd := -1
	cmd.Stdout, cmd.Stderr = stdout, stderr
	cmd.SysProcAttr = &unix.SysProcAttr{Setpgid: true, PidFD: &pidfd}
	must.Do(a.t, cmd.Start())
	j := &job{process: &process{name: name, pidfd: pidfd, lifeline: -1, becoming: -1}, t: a.t, cmd: cmd, out: out}
	a.add(j.process)
	a.t.Cleanup(func() {
		if cmd.ProcessState == nil {
			if e := j.wait(); a.t.Failed() {
				a.t.Logf("%s: status %s\nstdout: %s\nstderr: %s", name, e.status, e.stdout, e.stderr)
			}
		}
	})
	return j
}

// run runs a command to its end, and fails the test unless it has that status.
func (a *arena) run(status string, argv ...string) ending {
	a.t.Helper()
	out := filepath.Join(a.t.TempDir(), "run")
	return a.startCommand(argv[0], out, a.command(argv...)).finish(status)
}

// signalGroup signals the job's whole process group, whose number is safe until the job is reaped.
func (j *job) signalGroup(sig unix.Signal) {
	j.t.Helper()
	if j.cmd.ProcessState != nil {
		j.t.Fatalf("%s has finished", j.name)
	}
	must.Do(j.t, unix.Kill(-j.cmd.Process.Pid, sig))
}

func (j *job) wait() ending {
	j.t.Helper()
	if !j.exitsWithin(3 * patience) {
		j.t.Errorf("%s has not returned after %v", j.name, 3*patience)
		must.Do(j.t, j.cmd.Process.Kill())
	}
	var exit *exec.ExitError
	if err := j.cmd.Wait(); !errors.As(err, &exit) && !errors.Is(err, context.Canceled) {
		must.Do(j.t, err)
	}
	// A test may remove the files.
	stdout, _ := os.ReadFile(j.out + ".out")
	stderr, _ := os.ReadFile(j.out + ".err")
	must.Do(j.t, validReportsIn(stdout))
	return ending{statusOf(j.cmd.ProcessState), string(stdout), string(stderr)}
}

// finish waits for the job, and fails the test unless it has that status.
func (j *job) finish(status string) ending {
	j.t.Helper()
	e := j.wait()
	if e.status != status {
		j.t.Fatalf("%q: status %s, want %s\nstdout: %s\nstderr: %s", j.cmd.Args, e.status, status, e.stdout, e.stderr)
	}
	return e
}

func statusOf(state *os.ProcessState) string {
	if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
		return unix.SignalName(status.Signal())
	}
	return strconv.Itoa(state.ExitCode())
}

// checkElapsed fails the test unless the time since start lies between the bounds. The upper one is
// stretched by what a loaded or emulated machine may add.
func checkElapsed(t testing.TB, start time.Time, atLeast, atMost time.Duration) {
	t.Helper()
	if elapsed := time.Since(start); elapsed < atLeast || elapsed > atMost+slack() {
		t.Fatalf("it took %v, want %v to %v (plus up to %v for a slow machine)", elapsed, atLeast, atMost, slack())
	}
}

func slack() time.Duration {
	if testhost.Has(testhost.VM) {
		return 25 * time.Second
	}
	return 5 * time.Second
}
