package scope

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/manager"
)

// Warnings names the options that the host has accepted but that have no effect
// there, each with the reason. It also says if the scope is outside the caller's
// service in spite of Options.InService.
func (s *Scope) Warnings() []string {
	var warnings []string
	warn := func(name, reason string) {
		if warning := name + " has no effect: " + reason; reason != "" && !slices.Contains(warnings, warning) {
			warnings = append(warnings, warning)
		}
	}
	if warning := s.placement.serviceWarning(); warning != "" {
		warnings = append(warnings, warning)
	}
	plan := &s.placement.plan
	for _, want := range plan.Settings {
		if want.File == ioWeight {
			for line := range strings.SplitSeq(want.Value, "\n") {
				warn(s.unusedIOWeight(line))
			}
		} else if reason := s.whySettingIsUnused(want); reason != "" {
			name := want.requirement().Label
			if want.File == cpuMax {
				name = "CPUQuotaPeriodSec"
			}
			warn(name, reason)
		}
	}
	for _, assignment := range slices.Concat(plan.Properties, plan.Optional) {
		name, value, _ := strings.Cut(assignment, "=")
		warn(name, s.whyPropertyIsUnused(name, value))
	}
	return warnings
}

// whySettingIsUnused returns "" for a setting that has an effect.
func (s *Scope) whySettingIsUnused(want setting) string {
	positive := orZero(number(want.Value)) > 0
	switch want.File {
	case memoryLow, memoryMin:
		if want.required() {
			return s.whyUnprotected(want.File)
		}
	case memoryHigh:
		if limit := number(s.placement.Settings()[memoryMax]); limit != nil && positive && bytesOf(want.Value) >= *limit {
			return "it is not below " + setting{File: memoryMax}.requirement().Label
		}
	case swapMax:
		if positive && !hostHasSwap() {
			return "this host has no swap"
		}
	case zswapMax:
		if positive && (!hostHasSwap() || fileText("/sys/module/zswap/parameters/enabled") != "Y") {
			return "this host does not use zswap"
		}
	case cpuMax, cpuBurst:
		quota, period := values(s.placement.Settings()).quota()
		if quota < 0 && (want.File == cpuMax && period != defaultPeriod || positive) {
			return "there is no CPU quota"
		}
	}
	return ""
}

// whyUnprotected looks for a cgroup above the scope that lacks a memory protection.
// A cgroup can only share out the protection that its parent has.
func (s *Scope) whyUnprotected(file string) string {
	top := s.placement.plan.Caller.Mount
	var above []string
	for dir := filepath.Dir(s.Root.dir.Name()); len(dir) > len(top.Dir); dir = filepath.Dir(dir) {
		above = append(above, dir)
	}
	if len(above) > 0 && protectionIsRecursive() {
		// Only the highest cgroup needs it then, and a container cannot see that one.
		if !isHierarchyRoot(top.Dir) {
			return ""
		}
		above = above[len(above)-1:]
	}
	for _, dir := range slices.Backward(above) {
		if fileText(filepath.Join(dir, file)) == "0" {
			return "cgroup " + pathOf([]mount{top}, dir) + " above the run has none to share out when the host is short of memory; set it there too"
		}
	}
	return ""
}

// protectionIsRecursive reports whether a cgroup's protection also covers the
// descendants that have none of their own.
func protectionIsRecursive() bool {
	mounts, _ := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup2"))
	return len(mounts) > 0 && strings.Contains(mounts[0].VFSOptions, "memory_recursiveprot")
}

// isHierarchyRoot tells the real root, which alone has no type, from the root of
// a cgroup namespace.
func isHierarchyRoot(dir string) bool { return fileText(dir+"/cgroup.type") == "" }

// unusedIOWeight names the property behind one line of io.weight, and says why it
// has no effect, or else returns no reason. Only the io.cost controller reads that
// file. The BFQ scheduler has a file of its own, which systemd writes as well.
func (s *Scope) unusedIOWeight(line string) (name, reason string) {
	device, _, _ := strings.Cut(line, " ")
	name, reason = "IODeviceWeight", "disk "+device+" does not use "
	if device == "default" {
		name, reason, device = "IOWeight", "no disk uses ", "*"
	}
	top := s.placement.plan.Caller.Mount.Dir
	// Only the real root says which disks use io.cost.
	if !isHierarchyRoot(top) {
		return name, ""
	}
	for entry := range strings.Lines(fileText(top + "/io.cost.qos")) {
		if (device == "*" || strings.HasPrefix(entry, device+" ")) && strings.Contains(entry, "enable=1") {
			return name, ""
		}
	}
	if s.placement.Backend != Systemd {
		return name, reason + "io.cost"
	}
	schedulers, _ := filepath.Glob("/sys/dev/block/" + device + "/queue/scheduler")
	if slices.ContainsFunc(schedulers, func(file string) bool { return strings.Contains(fileText(file), "[bfq]") }) {
		return name, ""
	}
	return name, reason + "io.cost or the BFQ scheduler"
}

// whyPropertyIsUnused returns "" for a property that has an effect.
func (s *Scope) whyPropertyIsUnused(name, value string) string {
	plan := &s.placement.plan
	switch name {
	case "CPUAccounting", "MemoryAccounting", "TasksAccounting", "IOAccounting":
		controller := map[string]string{"MemoryAccounting": "memory", "TasksAccounting": "pids", "IOAccounting": "io"}[name]
		// Processor time is counted without a controller.
		counted := controller == "" || among(s.Payload.text(controllersFile), controller)
		if wanted, _ := parseBool(value); wanted && !counted {
			return "the run has no " + controller + " controller"
		} else if !wanted && counted {
			return "what the host can count is always counted"
		}
	case "Description":
		if s.placement.Backend != Systemd && value != "" {
			return "the run has no systemd unit of its own"
		}
	case "IPAddressAllow":
		if !slices.ContainsFunc(plan.Properties, func(other string) bool { return strings.HasPrefix(other, "IPAddressDeny=") }) {
			return "without IPAddressDeny, here or on a slice above, every address is allowed"
		}
	case "IPAccounting":
		if !s.Root.hasProgram(unix.BPF_CGROUP_INET_INGRESS) {
			return "systemd attached no BPF program to the scope"
		}
	case "DeviceAllow":
		// systemd looks up a device by its number without opening it.
		device, _, _ := strings.Cut(value, " ")
		byNumber := strings.HasPrefix(device, "/dev/char/") || strings.HasPrefix(device, "/dev/block/")
		if _, err := os.Stat(device); strings.HasPrefix(device, "/") && !byNumber && err != nil {
			return "there is no device " + device
		}
	case "After", "PartOf":
		for unit := range strings.FieldsSeq(value) {
			if slices.Contains(plan.MissingUnits, unit) {
				return "the manager has no unit " + unit
			}
		}
	}
	return ""
}

// findMissingUnits notes the dependencies on units that do not exist. systemd
// accepts those in silence, except for BindsTo, which fails the start.
func (p *Placement) findMissingUnits(ctx context.Context, conn *manager.Conn) {
	for _, assignment := range p.plan.Properties {
		if name, units, _ := strings.Cut(assignment, "="); name == "After" || name == "PartOf" {
			for unit := range strings.FieldsSeq(units) {
				if conn.NotFound(ctx, unit) {
					p.plan.MissingUnits = append(p.plan.MissingUnits, unit)
				}
			}
		}
	}
}

func hostHasSwap() bool {
	var host unix.Sysinfo_t
	return unix.Sysinfo(&host) != nil || host.Totalswap > 0
}

// fileText is a file's content without surrounding space, or "" if it cannot be read.
func fileText(name string) string {
	text, _ := os.ReadFile(name)
	return strings.TrimSpace(string(text))
}
