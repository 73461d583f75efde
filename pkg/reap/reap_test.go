package reap_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/reap"
)

func start(t *testing.T) *reap.Reaper {
	t.Helper()
	reaper, err := reap.Start()
	must.Do(t, err)
	t.Cleanup(func() { must.Do(t, reaper.Close()) })
	return reaper
}

func hold(t *testing.T, pid int) *pidfd.Handle {
	t.Helper()
	handle, err := pidfd.Open(pid)
	must.Do(t, err)
	t.Cleanup(func() {
		_ = handle.Signal(unix.SIGKILL)
		_ = handle.Close()
	})
	return handle
}

// orphan leaves a sleeping process whose parent has exited.
func orphan(t *testing.T) (int, *pidfd.Handle) {
	t.Helper()
	output, err := exec.Command("sh", "-c", "sleep 600 >&- 2>&- & echo $!").Output()
	must.Do(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(output)))
	must.Do(t, err)
	return pid, hold(t, pid)
}

func wantPopulated(t *testing.T, reaper *reap.Reaper, want bool) {
	t.Helper()
	if got, err := reaper.Populated(); got != want || err != nil {
		t.Errorf("populated is %v, %v; want %v", got, err, want)
	}
}

func wantReaped(t *testing.T, reaper *reap.Reaper, want int) {
	t.Helper()
	if got, err := reaper.Reap(); got != want || err != nil {
		t.Errorf("reaped %d, %v; want %d", got, err, want)
	}
}

func TestFlagIsRestored(t *testing.T) {
	flag := func() (value int32) {
		_, _, _ = unix.Syscall(unix.SYS_PRCTL, unix.PR_GET_CHILD_SUBREAPER, uintptr(unsafe.Pointer(&value)), 0)
		return value
	}
	for _, before := range []int32{1, 0} {
		must.Do(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, uintptr(before), 0, 0, 0))
		reaper, err := reap.Start()
		must.Do(t, err)
		during := flag()
		must.Do(t, reaper.Close())
		if after := flag(); during != 1 || after != before {
			t.Errorf("the flag went from %d to %d to %d", before, during, after)
		}
	}
}

func TestOrphanCountsUntilItIsReaped(t *testing.T) {
	reaper := start(t)
	wantPopulated(t, reaper, false)
	pid, handle := orphan(t)
	if orphans, err := reaper.Orphans(); !slices.Equal(orphans, []int{pid}) || err != nil {
		t.Errorf("the orphans are %v, %v; want %d", orphans, err, pid)
	}
	wantReaped(t, reaper, 0)
	must.Do(t, reaper.Signal(pid, unix.SIGKILL))
	must.Do(t, handle.Wait(t.Context()))
	wantPopulated(t, reaper, true)
	wantReaped(t, reaper, 1)
	wantPopulated(t, reaper, false)
}

// The kernel keeps a list of children for each thread.
func keepChildrenInOrder(t *testing.T) {
	runtime.LockOSThread()
	t.Cleanup(runtime.UnlockOSThread)
}

func TestOtherChildrenKeepTheirStatuses(t *testing.T) {
	keepChildrenInOrder(t)
	exited := func(status int) *exec.Cmd {
		cmd := exec.Command("sh", "-c", fmt.Sprint("exit ", status))
		must.Do(t, cmd.Start())
		must.Do(t, hold(t, cmd.Process.Pid).Wait(t.Context()))
		return cmd
	}
	zombie, sleeper := exited(3), exec.Command("sleep", "600")
	must.Do(t, sleeper.Start())
	hold(t, sleeper.Process.Pid)

	reaper := start(t)
	wantPopulated(t, reaper, false)
	spared := exited(4)
	must.Do(t, reaper.Spare(spared.Process.Pid))
	wantPopulated(t, reaper, true)
	if err := reaper.Signal(sleeper.Process.Pid, unix.SIGKILL); !errors.Is(err, unix.ECHILD) {
		t.Errorf("signalling an earlier child gave %v", err)
	}
	// The kernel offers the two other zombies before this one.
	_, handle := orphan(t)
	must.Do(t, errors.Join(handle.Signal(unix.SIGKILL), handle.Wait(t.Context())))
	wantReaped(t, reaper, 1)

	must.Do(t, sleeper.Process.Signal(unix.SIGTERM))
	for want, cmd := range map[string]*exec.Cmd{"exit status 3": zombie, "exit status 4": spared, "signal: terminated": sleeper} {
		if err := cmd.Wait(); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestOnlyChildrenAreSignalled(t *testing.T) {
	// The grandchild has a living parent, so it is no orphan.
	reaper := start(t)
	parent := exec.Command("sh", "-c", "sleep 600 & echo $!; wait $!; echo $?")
	stdout, err := parent.StdoutPipe()
	must.Do(t, err)
	must.Do(t, parent.Start())
	var pid, status int
	_, err = fmt.Fscan(stdout, &pid)
	must.Do(t, err)
	handle := hold(t, pid)
	if err := reaper.Signal(pid, unix.SIGKILL); !errors.Is(err, unix.ECHILD) {
		t.Errorf("signalling a grandchild gave %v", err)
	}
	must.Do(t, handle.Signal(unix.SIGTERM))
	if _, err := fmt.Fscan(stdout, &status); err != nil || status != 143 {
		t.Errorf("the grandchild ended with %d, %v", status, err)
	}
	must.Do(t, parent.Wait())
}

func inBackground(t *testing.T, reaper *reap.Reaper) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- reaper.Run(ctx) }()
	return func() {
		cancel()
		must.Do(t, <-done)
	}
}

func TestRunReapsOrphansAsTheyDie(t *testing.T) {
	reaper := start(t)
	_, handle := orphan(t)
	stop := inBackground(t, reaper)
	must.Do(t, handle.Signal(unix.SIGKILL))
	// Unlike a wait without WNOWAIT, this cannot reap the orphan itself.
	for err := error(nil); !errors.Is(err, unix.ECHILD); {
		err = unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil)
	}
	stop()
	if err := handle.Signal(0); !errors.Is(err, unix.ESRCH) {
		t.Errorf("the orphan is still there: %v", err)
	}
}

func TestRunLooksBehindASparedZombie(t *testing.T) {
	keepChildrenInOrder(t)
	reaper := start(t)
	spared := exec.Command("sh", "-c", "exit 4")
	must.Do(t, spared.Start())
	must.Do(t, errors.Join(reaper.Spare(spared.Process.Pid), hold(t, spared.Process.Pid).Wait(t.Context())))
	_, first := orphan(t)
	_, second := orphan(t)
	reaped := make(chan struct{})
	reaper.Reaped = func(int, string, syscall.WaitStatus) { reaped <- struct{}{} }
	defer inBackground(t, reaper)()
	// Only the second is sure to die after Run's first look.
	must.Do(t, first.Signal(unix.SIGKILL))
	<-reaped
	must.Do(t, second.Signal(unix.SIGKILL))
	<-reaped
	if err := spared.Wait(); spared.ProcessState.ExitCode() != 4 {
		t.Errorf("the spared child gave %v", err)
	}
}

// Such a /proc does not show the earlier child, which would then pass for an orphan.
func TestProcOfAnotherNamespaceIsRefused(t *testing.T) {
	if os.Getpid() != 1 {
		testhost.Need(t, testhost.Root, testhost.Bwrap)
		out, err := exec.Command("unshare", "--pid", "--fork", os.Args[0], "-test.run=^"+t.Name()+"$").CombinedOutput()
		if err != nil {
			t.Errorf("%v\n%s", err, out)
		}
		return
	}
	must.Do(t, exec.Command("sleep", "600").Start()) // It ends with the namespace.
	if _, err := reap.Start(); err == nil || !strings.Contains(err.Error(), "another PID namespace") {
		t.Errorf("Start gave %v", err)
	}
}

func Example() {
	reaper, err := reap.Start()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return
	}
	defer reaper.Close()
	_ = exec.Command("sh", "-c", "sleep 600 &").Run()

	orphans, _ := reaper.Orphans()
	fmt.Println("orphans:", len(orphans))
	for _, pid := range orphans {
		_ = reaper.Signal(pid, unix.SIGKILL)
	}
	for populated := true; populated; populated, _ = reaper.Populated() {
		<-reaper.Wake()
		_, _ = reaper.Reap()
	}
	fmt.Println("none left")
	// Output:
	// orphans: 1
	// none left
}
