package testhost

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

type probe struct {
	feature Feature
	name    string
	run     func() error
}

var (
	probesOnce sync.Once
	allProbes  []probe
)

// probes returns one probe for each feature, the cheap ones first. Each runs at most once.
func probes() []probe {
	probesOnce.Do(func() {
		allProbes = []probe{
			{Root, "root", func() error { return unless(os.Geteuid() == 0, "not running as root") }},
			{User, "user", func() error { return unless(os.Geteuid() != 0, "running as root") }},
			{Disposable, "disposable", func() error { return unless(Current().Has(Disposable), "not a host of hack/test") }},
			{VM, "vm", func() error { return unless(Current().Has(VM), "not a virtual machine of hack/test") }},
			{Agents, "agents", func() error { return unless(Current().Has(Agents), "not a host with the agents") }},
			{Outer, "outer", func() error { return unless(os.Getenv(Variable) == "local", "not the local host of hack/test") }},
			{GroupSignals, "group-signals", probeGroupSignals},
			{NoGroupSignals, "no-group-signals", func() error { return unless(probeGroupSignals() != nil, "the kernel has them") }},
			{Systemd, "systemd", probeManager},
			{NoSystemd, "no-systemd", func() error { return unless(!systemdIsInit(), "systemd is the init") }},
			{Cgroup, "cgroup", probeCgroup},
			{Controllers, "controllers", probeControllers},
			{Sudo, "sudo", func() error { return succeeds("sudo", "--non-interactive", "true") }},
			{Bwrap, "bwrap", func() error {
				return succeeds("bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true")
			}},
			{Go, "go", func() error { return succeeds("go", "list", "-m") }},
		}
		for i := range allProbes {
			allProbes[i].run = sync.OnceValue(allProbes[i].run)
		}
	})
	return allProbes
}

func unless(ok bool, reason string) error {
	if ok {
		return nil
	}
	return errors.New(reason)
}

func succeeds(name string, args ...string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if out, err := exec.CommandContext(ctx, name, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %q", name, err, bytes.TrimSpace(out))
	}
	return nil
}

func probeGroupSignals() error {
	const processGroup = 1 << 2 // PIDFD_SIGNAL_PROCESS_GROUP
	fd, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		return os.NewSyscallError("pidfd_open", err)
	}
	defer unix.Close(fd)
	// ESRCH only says that this process leads no group.
	if err := unix.PidfdSendSignal(fd, 0, nil, processGroup); !errors.Is(err, unix.ESRCH) {
		return os.NewSyscallError("pidfd_send_signal", err)
	}
	return nil
}

func systemdIsInit() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

func probeManager() error {
	if !systemdIsInit() {
		return errors.New("systemd is not the init")
	}
	runtime := "/run"
	if uid := os.Geteuid(); uid != 0 {
		runtime = "/run/user/" + strconv.Itoa(uid)
	}
	_, err := os.Stat(runtime + "/systemd/private")
	return err
}
