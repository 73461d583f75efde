package scope

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cgrun/cgrun/internal/config/textfile"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/report"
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

// Limits are a scope's ceilings and weights.
type Limits struct {
	// Resources has its OCI meaning: Memory.Swap is memory plus swap, and
	// Unified overrules the other fields. What cgroup v2 lacks is refused.
	Resources specs.LinuxResources
	// NoSwap forbids swap unless Resources sets a ceiling for it.
	NoSwap bool
	OOM    OOMPolicy
}

// IsZero reports whether l asks for nothing.
func (l Limits) IsZero() bool {
	r := &l.Resources
	return !l.NoSwap && l.OOM == "" && len(r.Unified)+len(r.HugepageLimits)+len(r.Rdma)+len(r.Devices) == 0 &&
		r.Memory == nil && r.CPU == nil && r.Pids == nil && r.BlockIO == nil && r.Network == nil
}

// Set applies a limit that is given as text. Its name is memory, memory-high,
// swap, cpus, cpuset, pids or oom. A value of "max" or "infinity" lifts a
// ceiling, and memory and pids take percentages of the host's. Setting memory
// also sets NoSwap.
//
// Set, ReadResources and Options.SetProperty each overrule what came before,
// and rewrite Resources in terms of Unified.
func (l *Limits) Set(name, value string) error {
	file := map[string]string{
		"memory": memoryMax, "memory-high": memoryHigh, "swap": swapMax,
		"cpus": cpuMax, "cpuset": cpusetCPUs, "pids": pidsMax, "oom": oomGroup,
	}[name]
	return fault.Tag(report.CodeInvalid, setting{File: file}.requirement().Field, l.set(name, value))
}

func (l *Limits) set(name, value string) error {
	if value == "" {
		return errors.New("the value is empty")
	}
	return l.edit(func(v values) error {
		switch name {
		case "memory":
			err := v.setMemory(memoryMax, value)
			if err == nil {
				l.NoSwap = v[memoryMax] != unlimited
			}
			return err
		case "memory-high":
			return v.setMemory(memoryHigh, value)
		case "swap":
			return v.setMemory(swapMax, value)
		case "cpus":
			return v.setCPUs(value)
		case "cpuset":
			return v.setList(cpusetCPUs, value)
		case "pids":
			return v.setTasks(value)
		case "oom":
			return l.setOOM(value)
		}
		return fmt.Errorf("unknown limit %q", name)
	})
}

func (l *Limits) setOOM(value string) error {
	policy := OOMPolicy(value)
	if policy != "" && policy != OOMKill && policy != OOMContinue {
		return fault.Invalid(fault.OOM, "%q is not an OOM policy: want kill or continue", value)
	}
	l.OOM = policy
	return nil
}

// maxResources is the size of the largest document that ReadResources takes.
const maxResources = 1 << 20

// ReadResources applies an OCI LinuxResources document of at most 1 MiB. An
// unknown field is an error, since it would be a limit that is not enforced.
func (l *Limits) ReadResources(r io.Reader) error {
	return fault.Tag(report.CodeInvalid, fault.Resources, l.readResources(r))
}

func (l *Limits) readResources(r io.Reader) error {
	text, err := io.ReadAll(io.LimitReader(r, maxResources+1))
	if err != nil {
		return err
	}
	if len(text) > maxResources {
		return errors.New("the resources document is larger than 1 MiB")
	}
	var resources specs.LinuxResources
	if err := textfile.DecodeJSON(text, &resources, textfile.RefuseUnknown); err != nil {
		return fmt.Errorf("not an OCI LinuxResources document: %w", err)
	}
	if err := l.edit(func(v values) error { return v.addResources(resources) }); err != nil {
		return err
	}
	l.Resources.Devices = slices.Concat(l.Resources.Devices, resources.Devices)
	return nil
}

// edit applies a change to a copy of the values. So a change that fails leaves l
// as it was, and other copies of l never see a change.
func (l *Limits) edit(change func(values) error) error {
	v := values{}
	if err := v.addResources(l.Resources); err != nil {
		return err
	}
	if err := change(v); err != nil {
		return err
	}
	l.Resources = specs.LinuxResources{Devices: l.Resources.Devices, Unified: v}
	return nil
}

// settings reduces the limits to cgroup files, in the order to write them.
func (l Limits) settings() ([]setting, error) {
	values := values{}
	if err := values.addResources(l.Resources); err != nil {
		return nil, err
	}
	if _, set := values[swapMax]; l.NoSwap && !set {
		values[swapMax] = "0"
	}
	if err := values.stretchPeriod(); err != nil {
		return nil, err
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
		return nil, l.setOOM(string(l.OOM))
	}
	for _, file := range slices.Sorted(maps.Keys(values)) {
		settings = append(settings, setting{File: file, Value: values[file]})
	}
	return settings, nil
}
