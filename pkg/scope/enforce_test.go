package scope

import (
	"encoding/json"
	"os"
	"strconv"
	"syscall"
	"testing"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
)

// hog needs 200 MiB at once.
const hog = "dd if=/dev/zero of=/dev/null bs=200M count=1 2>/dev/null"

// onBothBackends gives the test a way to make a scope with limits.
func onBothBackends(t *testing.T, test func(t *testing.T, with func(...string) *Scope)) {
	t.Run("cgroup", func(t *testing.T) {
		test(t, func(arguments ...string) *Scope {
			s, _ := createFresh(t, arguments...)
			return s
		})
	})
	t.Run("systemd", func(t *testing.T) {
		test(t, func(arguments ...string) *Scope {
			s, _ := enrol(t, options(t, arguments...))
			systemd(t, "systemctl", "daemon-reload")
			must.Do(t, s.Verify())
			return s
		})
	})
}

func TestCeilingsGoOnThePayloadAndWeightsOnTheScope(t *testing.T) {
	testhost.AlsoOn(t, testhost.Linux61)
	testhost.Need(t, testhost.Controllers, testhost.Systemd, testhost.Disposable)
	onBothBackends(t, func(t *testing.T, with func(...string) *Scope) {
		s := with("--memory=100000000", "--memory-high=64M", "--cpus=0.125", "--pids=9", "CPUWeight=42", "MemoryLow=1M")
		rounded := strconv.Itoa(100000000 &^ (os.Getpagesize() - 1))
		for name, want := range map[string]string{
			"payload/memory.max": rounded, "payload/memory.swap.max": "0", "payload/memory.oom.group": "1",
			"payload/cpu.max": "12500 100000", "payload/pids.max": "9", "payload/memory.low": "1048576",
			"memory.max": "max", "pids.max": "max", "cpu.weight": "42", "memory.low": "1048576", "memory.oom.group": "0",
		} {
			wantFile(t, s.Root.Dir().Name(), name, want)
		}
		got, _ := json.Marshal(s.Payload.Limits())
		want := `{"memory_bytes":` + rounded + `,"memory_high_bytes":67108864,"swap_bytes":0,"oom":"kill","cpus":0.125,"pids":9}`
		if string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
		must.Do(t, os.WriteFile(s.Payload.Dir().Name()+"/pids.max", []byte("10"), 0))
		wantRefusal(t, s.Verify(), fault.Pids.String(), `"10"`)
	})
}

func TestCPUSetAndIOLimits(t *testing.T) {
	testhost.AlsoOn(t, testhost.Linux61)
	testhost.Need(t, testhost.Controllers, testhost.Systemd, testhost.Root, testhost.VM)
	disk, err := diskOf("/")
	must.Do(t, err)
	onBothBackends(t, func(t *testing.T, with func(...string) *Scope) {
		s := with("--cpuset=1", "IOReadBandwidthMax=/ 5M", "IOWriteIOPSMax=/ 70", "IOWeight=30", "CPUWeight=idle")
		for name, want := range map[string]string{
			"payload/cpuset.cpus.effective": "1", "payload/io.max": disk + " rbps=5000000 wbps=max riops=max wiops=70",
			"io.weight": "default 30", "cpu.idle": "1",
		} {
			wantFile(t, s.Root.Dir().Name(), name, want)
		}
	})
}

func TestCPUSetThatTheParentCannotGiveIsRefused(t *testing.T) {
	testhost.Need(t, testhost.Controllers, testhost.Root, testhost.VM)
	o := options(t, "--cpuset=1")
	o.Parent = testhost.NewCgroup(t)
	must.Do(t, os.WriteFile(o.Parent+"/cpuset.cpus", []byte("0"), 0))
	s, err := place(t, o).Create()
	must.Do(t, err)
	defer func() { _ = s.Close() }()
	wantRefusal(t, s.Verify(), fault.CPUSet.String(), "effective")
}

func TestUndelegatedControllerIsRefusedWithTheDropIn(t *testing.T) {
	testhost.Need(t, testhost.Controllers, testhost.Systemd, testhost.User, testhost.VM)
	_, err := Place(options(t, "--cpuset=0"))
	wantRefusal(t, err, fault.CPUSet.String(), "your user manager has no cpuset controller", "user@.service.d/cgrun-delegate.conf")
}

func TestLimitThatTheKernelRejectsLeavesNoUnit(t *testing.T) {
	testhost.Need(t, testhost.Controllers, testhost.Systemd)
	p := place(t, options(t, `{"unified":{"memory.absent":"1"}}`))
	_, _, err := tryEnrol(t, p)
	wantRefusal(t, err, "memory.absent")
	wantUnit(t, p.Unit, "LoadState=not-found")
}

func TestDefaultTaskCeilingSparesTheSupervisor(t *testing.T) {
	testhost.Need(t, testhost.Controllers, testhost.Systemd)
	s, _ := enrol(t, Options{})
	wantFile(t, s.Root.Dir().Name(), pidsMax, "max")
	wantFile(t, s.Payload.Dir().Name(), pidsMax, systemd(t, "systemctl", "show", "--value", "-p", "DefaultTasksMax"))
}

func TestOOMPolicies(t *testing.T) {
	testhost.AlsoOn(t, testhost.Linux61)
	testhost.Need(t, testhost.Controllers)
	for policy, death := range map[OOMPolicy]syscall.Signal{OOMKill: syscall.SIGKILL, OOMContinue: syscall.SIGTERM} {
		s, group := createFresh(t, "--memory=16M", "--oom="+string(policy))
		sibling := startIn(t, group, sleeper)
		greedy := shellIn(t, group, "exec "+hog)
		must.Do(t, greedy.Start())
		wantDeathBy(t, greedy, syscall.SIGKILL)
		if policy == OOMContinue {
			must.Do(t, sibling.Process.Signal(syscall.SIGTERM))
		}
		wantDeathBy(t, sibling, death)
		usage := s.Payload.Usage()
		if valueOf(usage.OOMKills) < 1 || valueOf(usage.OOMEvents) < 1 || s.Payload.OOMGroupKilled() != (policy == OOMKill) {
			t.Errorf("%s: %d kills, %d events, group killed: %v",
				policy, valueOf(usage.OOMKills), valueOf(usage.OOMEvents), s.Payload.OOMGroupKilled())
		}
	}
}

func TestUsageOutlivesTheProcesses(t *testing.T) {
	testhost.AlsoOn(t, testhost.Linux61)
	testhost.Need(t, testhost.Controllers)
	s, group := createFresh(t, "--pids=3", "--cpus=0.5")
	_ = shellIn(t, group, hog+"; sleep 600 & sleep 600 & sleep 600 & wait").Run()
	if valueOf(s.Payload.CurrentPIDs()) < 2 || valueOf(s.Payload.CurrentMemory()) <= 0 {
		t.Errorf("now: %d tasks, %d bytes", valueOf(s.Payload.CurrentPIDs()), valueOf(s.Payload.CurrentMemory()))
	}
	must.Do(t, s.Payload.Kill())
	must.Do(t, s.Payload.WaitEmpty(patient(t)))
	u := s.Payload.Usage()
	if valueOf(u.MemoryPeakBytes) < 200<<20 || valueOf(u.PIDsPeak) < 3 || valueOf(u.RefusedForks) != 1 ||
		u.ThrottledSeconds == nil || u.MemoryPressureSeconds == nil || valueOf(u.SystemSeconds) <= 0 {
		got, _ := json.Marshal(u)
		t.Errorf("%s", got)
	}
}

func TestUncountedUsageIsAbsent(t *testing.T) {
	testhost.Need(t, testhost.Cgroup)
	_, group := createFresh(t)
	if u := group.Usage(); u.MemoryPeakBytes != nil || u.OOMKills != nil || u.IOReadBytes != nil || u.CPUSeconds == nil {
		t.Errorf("%+v", u)
	}
}

func TestFiltersAreInForce(t *testing.T) {
	testhost.Need(t, testhost.Systemd, testhost.Root, testhost.VM)
	s, _ := enrol(t, options(t, "IPAddressDeny=any", "IPAddressAllow=127.0.0.2", "DevicePolicy=strict", "DeviceAllow=/dev/null rw"))
	if s.Supervisor.hasProgram(0) {
		t.Error("found a filter where none is attached")
	}
	group, err := s.NewLeaf("main")
	must.Do(t, err)
	defer func() { _ = group.Close() }()
	out, _ := shellIn(t, group, `for device in null zero; do head -c1 /dev/$device >/dev/null && echo $device; done
		for host in 127.0.0.1 127.0.0.2; do
			python3 -c "from socket import *
s = socket(type=SOCK_DGRAM); s.bind(('$host', 0)); s.sendto(b'', s.getsockname())" && echo $host
		done`).Output()
	if string(out) != "null\n127.0.0.2\n" {
		t.Errorf("reached %q", out)
	}
}
