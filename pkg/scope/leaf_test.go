package scope

import (
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
)

func TestLeafSettings(t *testing.T) {
	outer := values{memoryMax: "2097152", memoryHigh: "max", cpuMax: "5000 10000", cpuBurst: "1000"}
	for _, test := range []struct {
		arguments string
		inherited values
		want      string
	}{
		{"", nil, ""},
		{"--oom=kill CPUWeight=5 MemoryLow=1M --pids=max", values{memoryMax: "max", cpuMax: "max 100000", cpuBurst: "0"}, ""},
		{"--pids=7 --cpuset=0", nil, "cpuset.cpus=0; pids.max=7"},
		{"--memory=4M MemoryMin=1M", nil, "memory.max=4194304; memory.min=1048576; memory.oom.group=1; memory.swap.max=0"},
		{"--oom=continue", nil, "memory.oom.group=0"},
		{"", outer, "cpu.max=5000 10000; cpu.max.burst=1000; memory.max=2097152; memory.oom.group=1"},
		{"MemoryMax=4M --cpus=0.25", outer, "cpu.max=25000 100000; memory.max=2097152; memory.oom.group=1"},
		{"MemoryMax=1M --cpus=2", outer, "cpu.max=5000 10000; cpu.max.burst=1000; memory.max=1048576; memory.oom.group=1"},
	} {
		own, err := options(t, strings.Fields(test.arguments)...).Limits.settings()
		must.Do(t, err)
		var got []string
		for _, s := range leafSettings(own, test.inherited) {
			got = append(got, s.File+"="+s.Value)
		}
		if got := strings.Join(got, "; "); got != test.want {
			t.Errorf("%q under %v: got %q, want %q", test.arguments, test.inherited, got, test.want)
		}
	}
}
