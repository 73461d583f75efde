package scope

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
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
	// Default marks one that nobody asked for, which a host may lack.
	Default bool
}

func (s setting) controller() string {
	controller, _, _ := strings.Cut(s.File, ".")
	return controller
}

// required reports whether a host that lacks the file would fail the request.
// No ceiling is what such a host gives anyway.
func (s setting) required() bool {
	if s.protection() {
		return s.Value != "0"
	}
	return !s.Default && s.Value != unlimited && !strings.HasPrefix(s.Value, unlimited+" ")
}

// onRoot reports whether the setting is a claim against other units, which
// counts only among siblings.
func (s setting) onRoot() bool {
	return s.File == cpuWeight || s.File == cpuIdle || s.File == ioWeight || s.File == ioLatency || s.protection()
}

// protection reports whether the setting holds only if every level has it.
func (s setting) protection() bool { return s.File == memoryLow || s.File == memoryMin }

// label names the setting as a user would have asked for it.
func (s setting) label() string {
	switch s.File {
	case memoryMax:
		return "--memory (MemoryMax)"
	case memoryHigh:
		return "--memory-high (MemoryHigh)"
	case swapMax:
		return "--swap (MemorySwapMax)"
	case oomGroup:
		return "--oom (OOMPolicy)"
	case cpuMax:
		return "--cpus (CPUQuota)"
	case cpusetCPUs:
		return "--cpuset (AllowedCPUs)"
	case pidsMax:
		return "--pids (TasksMax)"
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
	}
	return s.File
}

// demand names the first setting that must hold, or is "".
func demand(settings []setting) string { return demandOn(settings, "") }

// demandOn is demand among one controller's settings.
func demandOn(settings []setting, controller string) string {
	for _, s := range settings {
		if s.required() && (controller == "" || controller == s.controller()) {
			return s.label()
		}
	}
	return ""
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
			for line := range strings.SplitSeq(want.Value, "\n") {
				if err := want.explain(holder.write(want.File, line)); err != nil {
					return err
				}
			}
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
		var host unix.Sysinfo_t
		if unix.Sysinfo(&host) == nil && host.Totalswap == 0 {
			return nil
		}
		return refuse("cannot limit swap: this kernel does not account for it", "boot with swapaccount=1, or pass --swap max")
	case missing:
		return refuse(fmt.Sprintf("cannot enforce %s: this kernel's %s controller has no %s", s.label(), s.controller(), s.File),
			"drop the limit, or use a kernel that has it")
	}
	return refuse(fmt.Sprintf("cannot enforce %s: %v", s.label(), err), "choose a value that this host can give")
}
