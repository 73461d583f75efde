package e2e_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
)

func init() {
	commands["service"] = (*script).service
	commands["await-unit"] = (*script).awaitUnit
	programs["daemon"] = runDaemon
}

// ownManager is the flag of systemd's tools for the manager of the test's user.
func ownManager() string {
	if os.Geteuid() == 0 {
		return "--system"
	}
	return "--user"
}

// service NAME ARG... starts a transient service with the script's directory and variables,
// and stops it when the script ends. The arguments are systemd-run's. It sets $MANAGER.
func (s *script) service(neg bool, args []string) {
	s.usage(len(args) >= 2, "[!] service NAME [OPTION...] COMMAND [ARG...]")
	name := args[0]
	s.ts.Setenv("MANAGER", ownManager())
	s.ts.Defer(func() {
		for _, verb := range []string{"stop", "reset-failed"} {
			// It fails for a unit that is gone already.
			_ = exec.Command("systemctl", ownManager(), verb, name+".socket", name+".service").Run()
		}
	})
	options := []string{ownManager(), "--quiet", "--same-dir", "--unit", name}
	for _, entry := range s.env {
		options = append(options, "--setenv", entry)
	}
	if err := s.ts.Exec("systemd-run", slices.Concat(options, args[1:])...); (err != nil) != neg {
		s.ts.Fatalf("systemd-run: %v", err)
	}
}

// await-unit NAME PROPERTY=VALUE... waits until the unit has those values.
func (s *script) awaitUnit(neg bool, args []string) {
	s.usage(!neg && len(args) >= 2, "await-unit NAME PROPERTY=VALUE...")
	s.ts.Check(poll(patience, func() error { return unitHas(args[0], args[1:]...) }))
}

func unitHas(unit string, assignments ...string) error {
	command := exec.Command("systemctl", ownManager(), "show", unit)
	for _, assignment := range assignments {
		name, _, _ := strings.Cut(assignment, "=")
		command.Args = append(command.Args, "--property", name)
	}
	out, err := command.Output()
	shown := strings.Split(string(out), "\n")
	if slices.ContainsFunc(assignments, func(assignment string) bool { return !slices.Contains(shown, assignment) }) {
		return errors.Join(fmt.Errorf("%s has %q, want %q", unit, shown, assignments), err)
	}
	return err
}

// runDaemon is a well-behaved service. Its STATUS says which descriptors and watchdog it was
// given, and it appends the name of each signal that it gets to the file events.
//
//	HUP   reloads
//	USR1  stores a descriptor with the manager
//	TERM  exits with 0, as soon as there is no file called linger
//
// It pings the watchdog unless there is a file called hang.
func runDaemon([]string) error {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, unix.SIGHUP, unix.SIGUSR1, unix.SIGUSR2, unix.SIGTERM)
	exists := func(name string) bool { return unix.Access(name, unix.F_OK) == nil }
	notify := func(text string) { _, _ = daemon.SdNotify(false, text) }
	var names []string
	for _, file := range activation.Files(false) {
		names = append(names, file.Name())
		go greet(file)
	}
	watchdog, err := daemon.SdWatchdogEnabled(false)
	notify(fmt.Sprintf("READY=1\nSTATUS=files=%s,watchdog=%v", strings.Join(names, "+"), watchdog))
	fmt.Println("the daemon is up")
	err = errors.Join(err, os.WriteFile("events", nil, 0o666))
	for stopping := false; err == nil && (!stopping || exists("linger")); {
		select {
		case <-time.After(50 * time.Millisecond):
			if watchdog > 0 && !exists("hang") {
				notify(daemon.SdNotifyWatchdog)
			}
		case received := <-signals:
			sig, _ := received.(syscall.Signal)
			switch sig {
			case unix.SIGHUP:
				notify(daemon.SdNotifyMonotonicUsec() + daemon.SdNotifyReloading)
				notify(daemon.SdNotifyReady)
			case unix.SIGUSR1:
				err = storeDescriptor()
			case unix.SIGTERM:
				stopping = true
				notify(daemon.SdNotifyStopping)
			}
			past, _ := os.ReadFile("events")
			err = errors.Join(err, os.WriteFile("events", append(past, unix.SignalName(sig)[len("SIG"):]+" "...), 0o666))
		}
	}
	return err
}

// greet answers each connection to a listening socket.
func greet(listener *os.File) {
	for {
		fd, _, err := unix.Accept(int(listener.Fd()))
		if err != nil {
			return
		}
		_, _ = unix.Read(fd, make([]byte, 4096))
		_, _ = unix.Write(fd, []byte("HTTP/1.0 200 OK\r\n\r\nhello\n"))
		_ = unix.Close(fd)
	}
}

func storeDescriptor() error {
	stored, err := unix.MemfdCreate("state", 0)
	socket, socketErr := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM, 0)
	return errors.Join(err, socketErr,
		unix.Sendmsg(socket, []byte("FDSTORE=1\nFDNAME=state"), unix.UnixRights(stored), &unix.SockaddrUnix{Name: os.Getenv("NOTIFY_SOCKET")}, 0))
}

// TestUnitFileOfTheManual installs the unit file that docs/services.md starts with.
func TestUnitFileOfTheManual(t *testing.T) {
	a := newArena(t, testhost.Disposable, testhost.Root, testhost.Systemd)
	page, err := os.ReadFile("../docs/services.md")
	must.Do(t, err)
	// The unit has a /tmp of its own, so it cannot see the kit.
	const binary, unitFile = "/run/manual-cgrun/cgrun", "/run/systemd/system/docs.service"
	a.run("0", "install", "-D", kit+"/cgrun", binary)
	must.Do(t, os.WriteFile(unitFile, []byte(strings.ReplaceAll(blocks(string(page), "ini")[0], "/usr/bin/cgrun", binary)), 0o644))
	t.Cleanup(func() {
		must.Do(t, errors.Join(exec.Command("systemctl", "stop", "docs").Run(), os.Remove(unitFile), os.Remove(binary)))
	})
	succeeds := func(script string) func() error {
		return func() error { return exec.Command("sh", "-c", script).Run() }
	}

	a.run("0", "systemctl", "start", "docs")
	eventually(t, succeeds("curl -sf --noproxy '*' http://127.0.0.1:8000/"))
	eventually(t, succeeds("journalctl -u docs | grep -q 'GET / HTTP'"))
	if shown := a.run("0", "cgrun", "inspect", "docs").stdout; !strings.Contains(shown, "/docs.service/docs.scope") {
		t.Errorf("inspect prints:\n%s", shown)
	}
	a.run("0", "systemctl", "stop", "docs")
	must.Do(t, unitHas("docs", "ActiveState=inactive", "Result=success"))
	a.run("0", "sh", "-c", `jq -e '.cleanup.verdict == "clean" and .outcome == "stopped" and .warnings == null' /var/lib/docs/report.json`)
}
