package scope

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// OOMPolicy is what happens when the kernel kills a process for want of memory.
type OOMPolicy string

// The policies. The zero value is OOMKill wherever the host has the memory
// controller, and no refusal where it has not.
const (
	// OOMKill ends the whole payload.
	OOMKill OOMPolicy = "kill"
	// OOMContinue lets the other processes live.
	OOMContinue OOMPolicy = "continue"
)

// Limits are a scope's ceilings and weights. They survive JSON.
type Limits struct {
	// Resources has its OCI meaning: Memory.Swap is memory plus swap, and
	// Unified overrules the other fields. What cgroup v2 lacks is refused.
	Resources specs.LinuxResources `json:",omitzero"`
	// NoSwap forbids swap unless Resources sets a ceiling for it.
	NoSwap bool      `json:",omitempty"`
	OOM    OOMPolicy `json:",omitempty"`
}

// settings reduces the limits to cgroup files, in the order to write them.
func (l Limits) settings() ([]setting, error) {
	values, err := resourceValues(l.Resources)
	if err != nil {
		return nil, err
	}
	if _, set := values[swapMax]; l.NoSwap && !set {
		values[swapMax] = "0"
	}
	var settings []setting
	switch l.OOM {
	case OOMKill:
		values[oomGroup] = "1"
	case OOMContinue:
		delete(values, oomGroup)
	case "":
		if _, set := values[oomGroup]; !set {
			settings = append(settings, setting{File: oomGroup, Value: "1", Default: true})
		}
	default:
		return nil, fmt.Errorf("unknown OOM policy %q: want kill or continue", l.OOM)
	}
	for _, file := range slices.Sorted(maps.Keys(values)) {
		settings = append(settings, setting{File: file, Value: values[file]})
	}
	return settings, nil
}

func resourceValues(r specs.LinuxResources) (map[string]string, error) {
	if r.Memory != nil || r.CPU != nil || r.Pids != nil || len(r.Unified) > 0 {
		return nil, errors.New("limits are not supported yet")
	}
	return map[string]string{}, nil
}

func (o Options) unitProperties() ([]string, error) { return o.Properties, nil }

func firstFilter(properties []string) string { return strings.Join(properties, "") }
