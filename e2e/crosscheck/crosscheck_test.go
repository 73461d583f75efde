// Package crosscheck_test compares cgrun's reports with what containerd/cgroups, an independent
// reader of the same files, finds. It is a package of its own because that library is slow to
// initialise, and the e2e test binary is started many times as a helper.
package crosscheck_test

import (
	"bufio"
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containerd/cgroups/v3/cgroup2"
	"github.com/containerd/cgroups/v3/cgroup2/stats"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/report"
)

// workload reaches the memory and CPU ceilings and writes to the disk. It then prints its cgroup
// and waits, so that the counters stand still while they are read.
const workload = `
	dd if=/dev/zero of=/dev/null bs=200M count=1
	dd if=/dev/zero of=written bs=256K count=8 oflag=direct
	timeout 1 sh -c 'while :; do :; done'
	sed -n 's/^0:://p' /proc/self/cgroup
	read -r line; exit 0`

func TestReportAgreesWithContainerd(t *testing.T) {
	testhost.Need(t, testhost.Root|testhost.Controllers|testhost.VM)
	dir := t.TempDir()
	run := exec.CommandContext(t.Context(), os.Getenv("CGRUN_TEST_BINARY"), "--allow-missing", "groups", "--report", "r.json",
		"--memory", "32M", "--oom", "continue", "--cpus", "0.5", "--pids", "40", "--", "sh", "-c", workload)
	run.Dir = dir
	stdin, err := run.StdinPipe()
	must.Do(t, err)
	stdout, err := run.StdoutPipe()
	must.Do(t, err)
	must.Do(t, run.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	must.Do(t, err)
	leafPath := strings.TrimSpace(line)
	leaf, payload := read(t, leafPath), read(t, path.Dir(leafPath))
	must.Do(t, stdin.Close())
	must.Do(t, run.Wait())
	text, err := os.ReadFile(filepath.Join(dir, "r.json"))
	must.Do(t, err)
	var r report.Report
	must.Do(t, json.Unmarshal(text, &r))

	var io stats.IOEntry
	for _, device := range payload.Io.Usage {
		io.Wbytes, io.Wios = io.Wbytes+device.Wbytes, io.Wios+device.Wios
	}
	u, cpu := r.Usage, payload.CPU
	for _, figure := range []struct {
		name                  string
		cgrun, containerd     float64
		least, differenceUpTo float64
	}{
		{"memory limit", value(r.Limits.MemoryBytes), float64(payload.Memory.UsageLimit), 32 << 20, 0},
		{"memory limit of the leaf", value(r.Limits.MemoryBytes), float64(leaf.Memory.UsageLimit), 32 << 20, 0},
		{"swap limit", value(r.Limits.SwapBytes), float64(payload.Memory.SwapLimit), 0, 0},
		{"swap limit of the leaf", value(r.Limits.SwapBytes), float64(leaf.Memory.SwapLimit), 0, 0},
		{"process limit", value(r.Limits.PIDs), float64(payload.Pids.Limit), 40, 0},
		{"process limit of the leaf", value(r.Limits.PIDs), float64(leaf.Pids.Limit), 40, 0},
		{"memory peak", value(u.MemoryPeakBytes), float64(payload.Memory.MaxUsage), 30 << 20, 0},
		{"OOM kills", value(u.OOMKills), float64(payload.MemoryEvents.OomKill), 1, 0},
		{"OOM events", value(u.OOMEvents), float64(payload.MemoryEvents.Oom), 1, 0},
		// The shell still had to exit after containerd looked, and the file system may have written more.
		{"CPU seconds", value(u.CPUSeconds), float64(cpu.UsageUsec) / 1e6, 0.01, 0.2},
		{"user seconds", value(u.UserSeconds), float64(cpu.UserUsec) / 1e6, 0.001, 0.2},
		{"system seconds", value(u.SystemSeconds), float64(cpu.SystemUsec) / 1e6, 0.001, 0.2},
		{"throttled periods", value(u.ThrottledPeriods), float64(max(cpu.NrThrottled, leaf.CPU.NrThrottled)), 0, 3},
		{"throttled seconds", value(u.ThrottledSeconds), float64(max(cpu.ThrottledUsec, leaf.CPU.ThrottledUsec)) / 1e6, 0, 0.5},
		{"memory pressure", value(u.MemoryPressureSeconds), float64(payload.Memory.PSI.Some.Total) / 1e6, 0, 0.2},
		{"bytes written", value(u.IOWriteBytes), float64(io.Wbytes), 2 << 20, 128 << 10},
		{"writes", value(u.IOWrites), float64(io.Wios), 8, 7},
	} {
		if !(figure.containerd >= figure.least && math.Abs(figure.cgrun-figure.containerd) <= figure.differenceUpTo) {
			t.Errorf("%+v", figure)
		}
	}
}

func read(t *testing.T, cgroup string) *stats.Metrics {
	manager, err := cgroup2.Load(cgroup)
	must.Do(t, err)
	metrics, err := manager.Stat()
	must.Do(t, err)
	return metrics
}

// value is NaN, which agrees with nothing, for a figure that the report lacks.
func value[T int64 | float64](figure *T) float64 {
	if figure == nil {
		return math.NaN()
	}
	return float64(*figure)
}

func TestContainerdIsNotLinked(t *testing.T) {
	testhost.Need(t, testhost.Go)
	out, err := exec.Command("go", "list", "-deps", "../../cmd/...", "../../pkg/...").Output()
	must.Do(t, err)
	if !strings.Contains(string(out), "/pkg/scope\n") || strings.Contains(string(out), "github.com/containerd/") {
		t.Errorf("the command and the libraries import:\n%s", out)
	}
}
