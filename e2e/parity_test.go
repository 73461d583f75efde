package e2e_test

import (
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
)

// surroundings prints what a command can see of how it was launched, with the cgroup files of each
// level from its own cgroup up to the unit's.
const surroundings = `cgroup=$(sed -n 's/^0:://p' /proc/self/cgroup)
echo "unit=${cgroup%.scope*}.scope" && id && nice && env
for dir in /sys/fs/cgroup$cgroup /sys/fs/cgroup${cgroup%/*} /sys/fs/cgroup${cgroup%/*/*}; do
	case $dir in *.scope*) cd "$dir" && grep -sH . memory.max memory.high memory.low memory.min memory.swap.max \
		cpu.max cpu.weight cpuset.cpus cpuset.mems pids.max io.max io.weight || :
	esac
done`

// sameAsSystemdRun runs one line through both programs, and wants the same surroundings, which
// must include each of the lines in want.
func sameAsSystemdRun(t *testing.T, a *arena, line []string, want ...string) {
	t.Helper()
	if os.Geteuid() != 0 {
		line = append([]string{"--user"}, line...)
	}
	seenUnder := func(program string) (facts []string) {
		// systemd-run expands variables in its arguments, in some versions.
		must.Do(t, os.WriteFile(a.path("surroundings"), []byte(surroundings), 0o644))
		argv := slices.Concat([]string{program, "--scope", "-q"}, line, []string{"sh", a.path("surroundings")})
		for fact := range strings.SplitSeq(a.run("0", argv...).stdout, "\n") {
			name, value, _ := strings.Cut(fact, "=")
			_, setting, _ := strings.Cut(fact, ":")
			switch {
			case name == "CGRUN_ID", slices.Contains([]string{"max", "max 100000", "0", "100", "default 100"}, setting) && fact != "memory.swap.max:0":
			case name == "INVOCATION_ID" && len(value) == 32:
				facts = append(facts, name)
			case name == "unit" && !slices.Contains(line, "-u"):
				facts = append(facts, "slice="+path.Dir(value))
			default:
				facts = append(facts, fact)
			}
		}
		return slices.Compact(slices.Sorted(slices.Values(facts)))
	}
	// cgrun goes first, since it alone frees the unit's name before it returns.
	ours, theirs := seenUnder("cgrun"), seenUnder("systemd-run")
	if !slices.Equal(ours, theirs) {
		t.Errorf("%q\ncgrun:       %q\nsystemd-run: %q", line, ours, theirs)
	}
	for _, fact := range want {
		if !slices.ContainsFunc(ours, func(seen string) bool { return strings.HasSuffix(seen, fact) }) {
			t.Errorf("%q: no %q in %q", line, fact, ours)
		}
	}
}

func TestLaunchMatchesSystemdRun(t *testing.T) {
	t.Parallel()
	a := newArena(t, testhost.Systemd, testhost.Disposable)
	sameAsSystemdRun(t, a, []string{"-G", "--no-ask-password", "--send-sighup", "-d"}, "INVOCATION_ID", "PWD="+a.dir)
	sameAsSystemdRun(t, a, []string{"-u", "parity a/b", "--slice", "parity-x", "--description", "d"}, `/parity-x.slice/parity\x20a-b.scope`)
	// systemd-run fails for a caller that is in no slice of the manager, as after an ssh login.
	if testhost.Has(testhost.Cgroup) {
		sameAsSystemdRun(t, a, []string{"--slice-inherit"})
	}
	sameAsSystemdRun(t, a, []string{"-E", "A=1", "--setenv=A=2 $B", "-E", "TERM", "--nice=7", "--working-directory=/usr"}, "A=2 $B", "7", "PWD=/usr")
	if os.Geteuid() == 0 {
		sameAsSystemdRun(t, a, []string{"--system", "--uid=bob", "--gid=bob"}, "HOME=/home/bob", "SHELL=/bin/bash", "LOGNAME=bob")
	}
}

func TestLimitsMatchSystemdRun(t *testing.T) {
	t.Parallel()
	testhost.AlsoOn(t, testhost.Linux61)
	a := newArenaOnAnyKernel(t, testhost.Systemd, testhost.Controllers, testhost.VM)
	config := a.path("config/cgrun")
	must.Do(t, os.MkdirAll(config, 0o755))
	must.Do(t, os.WriteFile(config+"/config.toml", []byte(`allow-missing = ["groups"]`), 0o644))
	a.env = append(a.env, "XDG_CONFIG_HOME="+path.Dir(config))

	properties := func(assignments ...string) (line []string) {
		for _, assignment := range assignments {
			line = append(line, "-p", assignment)
		}
		return line
	}
	sameAsSystemdRun(t, a, properties("MemoryMax=1G", "MemoryMax=50%", "MemoryHigh=33.3%", "MemorySwapMax=0", "MemoryLow=100000000",
		"CPUQuota=150%", "CPUWeight=20", "TasksMax=3%", "RuntimeMaxSec=1h 30min"), "cpu.max:150000 100000", "memory.swap.max:0")
	second := properties("MemoryMax=1.5G", "MemoryHigh=1G", "MemoryHigh=infinity", "CPUQuotaPeriodSec=20ms", "CPUQuota=175%")
	want := []string{"memory.max:1610612736", "cpu.max:35000 20000"}
	if os.Geteuid() == 0 {
		second = append(second, properties("AllowedCPUs=1 0", "AllowedMemoryNodes=0", "IOWeight=50",
			"IOReadBandwidthMax=/ 500M", "IOWriteIOPSMax=/ 2K")...)
		want = append(want, "cpuset.cpus:0-1", "rbps=500000000 wbps=max riops=max wiops=2000")
	}
	sameAsSystemdRun(t, a, second, want...)
}
