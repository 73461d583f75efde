package controller

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/pkg/scope"
)

func TestTheCallersLimitsOverruleABundles(t *testing.T) {
	for _, c := range []struct {
		bundle, own string
		noSwap      bool
		want        map[string]string
	}{
		{`{"unified": {"memory.max": "8388608", "pids.max": "9"}}`, `{"memory": {"limit": 4194304}}`, false,
			map[string]string{"memory.max": "4194304", "pids.max": "9"}},
		{`{"pids": {"limit": 9}}`, `{"unified": {"pids.max": "5"}}`, false, map[string]string{"pids.max": "5"}},
		{`{"unified": {"pids.max": "9"}}`, `{"pids": {"limit": -1}}`, false, map[string]string{"pids.max": "max"}},
		{`{"memory": {"limit": 4194304}}`, `{"memory": {"swap": 12582912}}`, false,
			map[string]string{"memory.max": "4194304", "memory.swap.max": "8388608"}},
		{`{"memory": {"limit": 8388608, "swap": 16777216}}`, `{"memory": {"limit": 4194304}}`, true,
			map[string]string{"memory.max": "4194304", "memory.swap.max": "0"}},
		{`{"cpu": {"quota": 10000, "period": 50000}}`, `{"cpu": {"quota": 20000}}`, false, map[string]string{"cpu.max": "20000 50000"}},
	} {
		var bundle specs.LinuxResources
		own := scope.Limits{NoSwap: c.noSwap}
		must.Do(t, json.Unmarshal([]byte(c.bundle), &bundle))
		must.Do(t, json.Unmarshal([]byte(c.own), &own.Resources))
		merged, err := overrideBundleLimits(bundle, own)
		must.Do(t, err)
		// Reading a document rewrites the limits as the cgroup files that they come to.
		must.Do(t, merged.ReadResources(strings.NewReader("{}")))
		if !maps.Equal(merged.Resources.Unified, c.want) {
			t.Errorf("%s over %s gives %v", c.own, c.bundle, merged.Resources.Unified)
		}
	}
}
