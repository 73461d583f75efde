package scope

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/report"
)

type enrolment struct {
	Placement Placement
	Within    time.Duration
}

type enrolled struct {
	Handover Handover
	Refusal  *report.Error
}

// enrolAndWait is a supervisor: it hands its scope over and stays until the
// socket closes.
func enrolAndWait() {
	conn, err := fdpass.New[enrolled, enrolment](3)
	if err != nil {
		panic(err)
	}
	request, _, _ := conn.Receive()
	ctx, cancel := context.WithTimeout(context.Background(), request.Within)
	defer cancel()
	s, err := request.Placement.Enrol(ctx)
	if err == nil {
		err = s.Verify()
	}
	if err != nil {
		refusal := &report.Error{Cause: err.Error()}
		errors.As(err, &refusal)
		_ = conn.Send(enrolled{Refusal: refusal})
		return
	}
	handover, files := s.Export()
	_ = conn.Send(enrolled{Handover: handover}, files...)
	_, _, _ = conn.Receive()
}

func startEnrolling(t *testing.T, p Placement, within time.Duration) (*fdpass.Conn[enrolment, enrolled], *exec.Cmd) {
	t.Helper()
	conn, theirs, err := fdpass.Pair[enrolment, enrolled]()
	must.Do(t, err)
	cmd := exec.CommandContext(patient(t), "/proc/self/exe")
	cmd.Env, cmd.ExtraFiles = []string{roleVariable + "=enrol"}, []*os.File{theirs}
	must.Do(t, errors.Join(cmd.Start(), theirs.Close(), conn.Send(enrolment{p, within})))
	t.Cleanup(func() { _ = errors.Join(conn.Close(), cmd.Wait()) })
	return conn, cmd
}

// tryEnrol returns a scope, and a function that makes its supervisor exit.
func tryEnrol(t *testing.T, p Placement) (*Scope, func(), error) {
	t.Helper()
	conn, cmd := startEnrolling(t, p, time.Minute)
	exit := func() { _ = errors.Join(conn.Close(), cmd.Wait()) }
	answer, files, err := conn.Receive()
	must.Do(t, err)
	if answer.Refusal != nil {
		exit()
		must.Do(t, p.Settle(patient(t)))
		return nil, nil, answer.Refusal
	}
	s, err := Import(answer.Handover, files)
	must.Do(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s, exit, nil
}

func enrol(t *testing.T, o Options) (*Scope, func()) {
	t.Helper()
	s, exit, err := tryEnrol(t, place(t, o))
	must.Do(t, err)
	return s, exit
}

// systemd runs one of its tools against this user's manager.
func systemd(t *testing.T, tool string, args ...string) string {
	t.Helper()
	if os.Geteuid() != 0 {
		args = append([]string{"--user"}, args...)
	}
	out, err := exec.CommandContext(patient(t), tool, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s", tool, args, err, out)
	}
	return strings.TrimSpace(string(out))
}

func wantUnit(t *testing.T, unit string, properties ...string) {
	t.Helper()
	shown := "\n" + systemd(t, "systemctl", "show", "--", unit) + "\n"
	for _, want := range properties {
		if !strings.Contains(shown, "\n"+want+"\n") {
			name, _, _ := strings.Cut(want, "=")
			t.Errorf("%s: want %s, got %s", unit, want, systemd(t, "systemctl", "show", "-p", name, "--", unit))
		}
	}
}

func TestEnrolMakesTheUnit(t *testing.T) {
	testhost.AlsoOn(t, testhost.Linux61)
	testhost.Need(t, testhost.Systemd)
	s, exit := enrol(t, Options{
		Unit: "memory.a b", Description: "50% of \xff\n", Slice: "scope-test", SendSIGHUP: true,
		RuntimeMax: time.Hour, StopTimeout: 7 * time.Second, Properties: []string{"PartOf=default.target"},
	})
	const unit = `memory.a\x20b.scope`
	systemd(t, "systemctl", "daemon-reload")
	wantUnit(t, unit, "ActiveState=active", "Delegate=yes", "CollectMode=inactive-or-failed", "Slice=scope-test.slice",
		"InvocationID="+s.InvocationID, "Description=50% of \uFFFD", "RuntimeMaxUSec=1h", "TimeoutStopUSec=7s", "SendSIGHUP=yes")
	if pids, err := s.Supervisor.PIDs(); len(pids) != 1 || err != nil {
		t.Errorf("supervisor/ holds %v, %v", pids, err)
	}
	if err := s.Remove(patient(t)); !errors.Is(err, syscall.EBUSY) {
		t.Errorf("removing a live scope: %v", err)
	}
	exit()
	must.Do(t, s.Root.WaitEmpty(patient(t)))
	must.Do(t, s.Remove(patient(t)))
	wantUnit(t, unit, "LoadState=not-found")
}

func TestNameIsFreeOnceRemoveReturns(t *testing.T) {
	testhost.Need(t, testhost.Systemd)
	var previous *Scope
	for range 20 {
		s, exit := enrol(t, Options{Unit: t.Name()})
		if previous != nil {
			must.Do(t, previous.Remove(patient(t)))
		}
		if populated, err := s.Root.Populated(); !populated || err != nil {
			t.Fatalf("populated: %v, %v", populated, err)
		}
		exit()
		must.Do(t, s.Root.WaitEmpty(patient(t)))
		must.Do(t, s.Remove(patient(t)))
		previous = s
	}
}

func TestRemoveClearsWhatSystemdLeaves(t *testing.T) {
	testhost.Need(t, testhost.Systemd, testhost.User)
	s, exit := enrol(t, Options{})
	locked := s.Payload.Dir().Name() + "/locked"
	must.Do(t, errors.Join(os.MkdirAll(locked+"/inner", 0o755), os.Chmod(locked, 0)))
	exit()
	must.Do(t, s.Root.WaitEmpty(patient(t)))
	must.Do(t, s.Remove(patient(t)))
	if _, err := os.Stat(s.Root.Dir().Name()); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the scope's directory: %v", err)
	}
}

func TestUnitInUseLeavesItsHolderAlone(t *testing.T) {
	testhost.Need(t, testhost.Systemd)
	o := Options{Unit: t.Name()}
	holder, _ := enrol(t, o)
	_, _, err := tryEnrol(t, place(t, o))
	wantRefusal(t, err, t.Name()+".scope is in use")
	wantUnit(t, t.Name()+".scope", "ActiveState=active", "InvocationID="+holder.InvocationID)
}

// placeBehindSlowUnit gives a unit whose job stays queued.
func placeBehindSlowUnit(t *testing.T) Placement {
	t.Helper()
	slow := t.Name() + ".service"
	systemd(t, "systemd-run", "--no-block", "--collect", "--unit", slow, "--service-type=oneshot", "sleep", "600")
	t.Cleanup(func() { systemd(t, "systemctl", "stop", slow) })
	return place(t, Options{Properties: []string{"After=" + slow}})
}

func TestJobThatIsLateIsWithdrawn(t *testing.T) {
	testhost.Need(t, testhost.Systemd, testhost.Disposable)
	p := placeBehindSlowUnit(t)
	conn, cmd := startEnrolling(t, p, time.Second)
	answer, _, err := conn.Receive()
	must.Do(t, errors.Join(err, cmd.Wait()))
	wantRefusal(t, answer.Refusal, "deadline exceeded")
	wantUnit(t, p.Unit, "LoadState=not-found")
}

func TestSettleWithdrawsTheJobOfAKilledCaller(t *testing.T) {
	testhost.Need(t, testhost.Systemd, testhost.Disposable)
	p := placeBehindSlowUnit(t)
	_, cmd := startEnrolling(t, p, time.Minute)
	for ctx := patient(t); !strings.Contains(systemd(t, "systemctl", "list-jobs"), p.Unit); {
		must.Do(t, ctx.Err())
	}
	must.Do(t, cmd.Process.Kill())
	wantDeathBy(t, cmd, syscall.SIGKILL)
	must.Do(t, p.Settle(patient(t)))
	wantUnit(t, p.Unit, "LoadState=not-found")
}

func TestCallerKilledAtAnyMomentLeavesNoUnit(t *testing.T) {
	testhost.Need(t, testhost.Systemd, testhost.Disposable)
	for step := range 100 {
		p := place(t, Options{Unit: t.Name()})
		_, cmd := startEnrolling(t, p, time.Minute)
		time.Sleep(time.Duration(step) * 200 * time.Microsecond)
		must.Do(t, cmd.Process.Kill())
		wantDeathBy(t, cmd, syscall.SIGKILL)
		must.Do(t, p.Settle(patient(t)))
	}
	wantUnit(t, t.Name()+".scope", "LoadState=not-found")
}

func TestManagerThatReexecutesIsWaitedFor(t *testing.T) {
	testhost.Need(t, testhost.Systemd, testhost.Disposable, testhost.Root)
	reexec := exec.CommandContext(patient(t), "sh", "-c", "for i in 1 2 3; do systemctl daemon-reexec; sleep 0.1; done")
	must.Do(t, reexec.Start())
	done := make(chan error, 1)
	go func() { done <- reexec.Wait() }()
	for len(done) == 0 {
		s, exit := enrol(t, Options{Unit: t.Name()})
		exit()
		must.Do(t, s.Root.WaitEmpty(patient(t)))
		must.Do(t, s.Remove(patient(t)))
	}
	must.Do(t, <-done)
}

func TestMissingDependencyIsRefused(t *testing.T) {
	testhost.Need(t, testhost.Systemd)
	p := place(t, Options{Properties: []string{"BindsTo=absent.service"}})
	_, _, err := tryEnrol(t, p)
	wantRefusal(t, err, "absent.service")
	wantUnit(t, p.Unit, "LoadState=not-found")
}

func TestUserManagerIsFoundWhateverTheEnvironment(t *testing.T) {
	testhost.Need(t, testhost.Systemd, testhost.User)
	for _, dir := range []string{"", "/run", "/run/user/0", "relative"} {
		t.Setenv("XDG_RUNTIME_DIR", dir)
		s, _ := enrol(t, Options{})
		if want := fmt.Sprintf("/user@%d.service/", os.Geteuid()); !strings.Contains(s.Root.Path(), want) {
			t.Errorf("XDG_RUNTIME_DIR=%s: the scope is %s", dir, s.Root.Path())
		}
	}
}

func TestUserIsRefusedWhatTakesRoot(t *testing.T) {
	testhost.Need(t, testhost.Systemd, testhost.User)
	_, err := Place(Options{Manager: System})
	wantRefusal(t, err, "Spec.Scope.Manager=system needs root")
	for _, assignment := range []string{"IPAddressDeny=any", "DevicePolicy=closed"} {
		_, err = Place(options(t, assignment))
		wantRefusal(t, err, assignment[:12], "nothing under a user manager")
	}
}

func TestRootHasNoUserManagerUnlessLoggedIn(t *testing.T) {
	testhost.Need(t, testhost.Systemd, testhost.Root, testhost.Disposable)
	t.Setenv("XDG_RUNTIME_DIR", "/run/user/1000")
	if _, err := Place(Options{Manager: User}); !errors.Is(err, ErrUnavailable) || !strings.Contains(err.Error(), "enable-linger 0") {
		t.Errorf("got %v", err)
	}
}
