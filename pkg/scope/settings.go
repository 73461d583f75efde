package scope

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/report"
)

const (
	memoryMax  = "memory.max"
	memoryHigh = "memory.high"
	memoryLow  = "memory.low"
	memoryMin  = "memory.min"
	swapMax    = "memory.swap.max"
	zswapMax   = "memory.zswap.max"
	oomGroup   = "memory.oom.group"
	cpuMax     = "cpu.max"
	cpuWeight  = "cpu.weight"
	cpuIdle    = "cpu.idle"
	cpusetCPUs = "cpuset.cpus"
	cpusetMems = "cpuset.mems"
	pidsMax    = "pids.max"
	ioMax      = "io.max"
	ioWeight   = "io.weight"
	ioLatency  = "io.latency"

	unlimited = "max"
	// maxPIDs is the most that pids.max takes.
	maxPIDs = 1 << 22
)

// setting is the value of one cgroup file, with a line for each device.
type setting struct {
	File, Value string
	// Default marks a setting that nobody asked for, so a host may lack its file.
	Default bool
}

func (s setting) controller() string {
	controller, _, _ := strings.Cut(s.File, ".")
	return controller
}

// required reports whether the run must be refused on a host that lacks the file.
// A setting that lifts a ceiling is not required, since such a host has none.
func (s setting) required() bool {
	if s.protection() {
		return s.Value != "0"
	}
	return !s.Default && s.Value != unlimited && !strings.HasPrefix(s.Value, unlimited+" ")
}

// onRoot reports whether the setting belongs on the scope's root. Weights and
// protections do, because they count only against sibling cgroups.
func (s setting) onRoot() bool {
	return s.File == cpuWeight || s.File == cpuIdle || s.File == ioWeight || s.File == ioLatency || s.protection()
}

// protection reports whether the setting protects memory from reclaim. That
// holds only if every level of the tree has the setting.
func (s setting) protection() bool { return s.File == memoryLow || s.File == memoryMin }

// requirement names the setting as a user would have asked for it.
func (s setting) requirement() requirement {
	withProperty := func(field fault.Field, property string) requirement {
		return requirement{field.String() + " (" + property + ")", field}
	}
	switch s.File {
	case memoryMax:
		return withProperty(fault.Memory, "MemoryMax")
	case memoryHigh:
		return withProperty(fault.MemoryHigh, "MemoryHigh")
	case swapMax:
		return withProperty(fault.Swap, "MemorySwapMax")
	case oomGroup:
		return withProperty(fault.OOM, "OOMPolicy")
	case cpuMax:
		return withProperty(fault.CPUs, "CPUQuota")
	case cpusetCPUs:
		return withProperty(fault.CPUSet, "AllowedCPUs")
	case pidsMax:
		return withProperty(fault.Pids, "TasksMax")
	}
	return requirement{s.propertyName(), fault.Resources}
}

// propertyName names a setting that has no field of its own: by its systemd
// property if it has one, and otherwise by its file.
func (s setting) propertyName() string {
	switch s.File {
	case cpusetMems:
		return "AllowedMemoryNodes"
	case cpuWeight, cpuIdle:
		return "CPUWeight"
	case ioWeight:
		return "IOWeight"
	case ioMax:
		return "io.max (IO*BandwidthMax, IO*IOPSMax)"
	case ioLatency:
		return "IODeviceLatencyTargetSec"
	case memoryLow:
		return "MemoryLow"
	case memoryMin:
		return "MemoryMin"
	case zswapMax:
		return "MemoryZSwapMax"
	}
	return s.File
}

// firstRequirement returns the first setting that must hold, if there is one.
func firstRequirement(settings []setting) requirement { return firstRequirementOn(settings, "") }

// firstRequirementOn is like firstRequirement, among one controller's settings.
func firstRequirementOn(settings []setting, controller string) requirement {
	for _, s := range settings {
		if s.required() && (controller == "" || controller == s.controller()) {
			return s.requirement()
		}
	}
	return requirement{}
}

// holders are the cgroups that must have a setting.
func (s *Scope) holders(want setting) []*Cgroup {
	switch {
	case want.protection():
		return []*Cgroup{s.Root, s.Payload}
	case want.onRoot():
		return []*Cgroup{s.Root}
	}
	return []*Cgroup{s.Payload}
}

func (s *Scope) applySettings() error {
	for _, want := range s.placement.plan.Settings {
		for _, holder := range s.holders(want) {
			// A unit's own files are systemd's, which rewrites them on a reload.
			if holder == s.Root && s.placement.Backend == Systemd {
				continue
			}
			if err := want.apply(holder); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s setting) apply(holder *Cgroup) error {
	for line := range strings.SplitSeq(s.Value, "\n") {
		if err := s.explain(holder.write(s.File, line)); err != nil {
			return err
		}
	}
	return nil
}

// Verify reads every limit back, allowing for the kernel's rounding, and
// refuses one that is not in force.
func (s *Scope) Verify() error {
	for _, want := range s.placement.plan.Settings {
		if !want.required() {
			continue
		}
		for _, holder := range s.holders(want) {
			if err := want.explain(want.verify(holder)); err != nil {
				return err
			}
		}
	}
	return nil
}

// explain turns a failure to set or read the file into a refusal.
func (s setting) explain(err error) error {
	missing := errors.Is(err, unix.ENOENT)
	switch {
	case err == nil, missing && !s.required():
		return nil
	case missing && s.File == swapMax:
		if !hostHasSwap() {
			return nil
		}
		return fault.New(report.CodeCannotEnforce, fault.Swap, "cannot limit swap: this kernel does not account for it",
			"boot with swapaccount=1, or pass "+fault.Swap.Is(unlimited))
	case missing:
		return s.requirement().cannotEnforce(fmt.Sprintf("this kernel's %s controller has no %s", s.controller(), s.File),
			"drop the limit, or use a kernel that has it")
	}
	return s.requirement().cannotEnforce(err.Error(), "choose a value that this host can give")
}
