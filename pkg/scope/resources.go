package scope

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/manager"
	"github.com/cgrun/cgrun/pkg/report"
)

// addResources converts an OCI document, but for its device rules, to cgroup
// v2's terms as runc does, and refuses what runc would drop.
func (v values) addResources(r specs.LinuxResources) error {
	if field := legacyField(r); field != "" {
		return fault.New(report.CodeCannotEnforce, fault.Resources, "resources: "+field+" has no counterpart in cgroup v2", "remove it")
	}
	unified := values{}
	for _, limit := range r.HugepageLimits {
		unified["hugetlb."+limit.Pagesize+".max"] = strconv.FormatUint(limit.Limit, 10)
	}
	for _, device := range slices.Sorted(maps.Keys(r.Rdma)) {
		if strings.TrimSpace(device) == "" {
			return errors.New("resources: an rdma device has no name")
		}
		for key, limit := range map[string]*uint32{"hca_handle": r.Rdma[device].HcaHandles, "hca_object": r.Rdma[device].HcaObjects} {
			if limit != nil {
				unified.setEntry("rdma.max", fmt.Sprintf("%s %s=%d", device, key, *limit))
			}
		}
	}
	if r.Pids != nil && r.Pids.Limit != nil {
		unified[pidsMax] = ceiling(*r.Pids.Limit)
	}
	if err := cmp.Or(unified.addMemory(r.Memory), unified.addCPU(r.CPU), unified.addBlockIO(r.BlockIO)); err != nil {
		return fmt.Errorf("resources: %w", err)
	}
	for _, layer := range []values{unified, r.Unified} {
		for _, file := range slices.Sorted(maps.Keys(layer)) {
			if err := v.setFile(file, strings.TrimSpace(layer[file])); err != nil {
				return fmt.Errorf("resources: %.80q: %w", file, err)
			}
		}
	}
	return nil
}

// legacyField names a field that is set and that only cgroup v1 has.
func legacyField(r specs.LinuxResources) string {
	memory, cpu := cmp.Or(r.Memory, new(specs.LinuxMemory)), cmp.Or(r.CPU, new(specs.LinuxCPU))
	io, network := cmp.Or(r.BlockIO, new(specs.LinuxBlockIO)), cmp.Or(r.Network, new(specs.LinuxNetwork))
	switch {
	case valueOf(memory.Kernel) > 0: //nolint:staticcheck // deprecated, but documents still have it
		return "memory.kernel"
	case valueOf(memory.KernelTCP) > 0:
		return "memory.kernelTCP"
	case memory.Swappiness != nil:
		return "memory.swappiness"
	case valueOf(memory.DisableOOMKiller):
		return "memory.disableOOMKiller"
	case valueOf(cpu.RealtimeRuntime) != 0:
		return "cpu.realtimeRuntime"
	case valueOf(cpu.RealtimePeriod) != 0:
		return "cpu.realtimePeriod"
	case valueOf(io.LeafWeight) != 0,
		slices.ContainsFunc(io.WeightDevice, func(d specs.LinuxWeightDevice) bool { return valueOf(d.LeafWeight) != 0 }):
		return "blockIO.leafWeight"
	case network.ClassID != nil || len(network.Priorities) > 0:
		return "network"
	}
	return ""
}

// valueOf returns an optional field's value, or zero if it is not set. In most
// fields of an OCI document, zero also means "not set".
func valueOf[T comparable](field *T) T { return *cmp.Or(field, new(T)) }

func (v values) addMemory(memory *specs.LinuxMemory) error {
	if memory == nil {
		return nil
	}
	limit, total := valueOf(memory.Limit), valueOf(memory.Swap)
	if limit != 0 {
		v[memoryMax] = ceiling(limit)
	}
	if low := valueOf(memory.Reservation); low != 0 {
		v[memoryLow] = ceiling(low)
	}
	switch {
	case total < 0:
		v[swapMax] = unlimited
	case total > 0 && (limit <= 0 || total < limit):
		return fmt.Errorf("memory.swap (%d) counts memory too, so it needs a memory.limit that is no larger", total)
	case total > 0:
		v[swapMax] = itoa(total - limit)
	}
	return nil
}

func (v values) addCPU(cpu *specs.LinuxCPU) error {
	if cpu == nil {
		return nil
	}
	if quota, period := valueOf(cpu.Quota), valueOf(cpu.Period); quota != 0 || period != 0 {
		v[cpuMax] = fmt.Sprint(ceiling(cmp.Or(quota, -1)), " ", cmp.Or(period, defaultPeriod))
	}
	if burst := valueOf(cpu.Burst); burst != 0 {
		v["cpu.max.burst"] = strconv.FormatUint(burst, 10)
	}
	if shares := valueOf(cpu.Shares); shares != 0 {
		// runc's curve: 2, 1024 and 262144 shares weigh 1, 100 and 10000.
		log := math.Log2(float64(min(max(shares, 2), 262144)))
		v[cpuWeight] = itoa(int64(math.Ceil(math.Pow(10, (log*log+125*log)/612-7.0/34) - 1e-9)))
	}
	if idle := valueOf(cpu.Idle); idle != 0 {
		if valueOf(cpu.Shares) != 0 {
			return errors.New("cpu.idle and cpu.shares exclude each other")
		}
		v[cpuIdle] = itoa(idle)
	}
	for file, list := range map[string]string{cpusetCPUs: cpu.Cpus, cpusetMems: cpu.Mems} {
		if list != "" {
			v[file] = list
		}
	}
	return nil
}

func (v values) addBlockIO(io *specs.LinuxBlockIO) error {
	if io == nil {
		return nil
	}
	name := func(d specs.LinuxBlockIODevice) string { return fmt.Sprint(d.Major, ":", d.Minor) }
	weigh := func(device string, weight uint16) error {
		if weight != 0 && (weight < 10 || weight > 1000) {
			return fmt.Errorf("the blockIO weight %d is not from 10 to 1000", weight)
		}
		if weight != 0 {
			v.setEntry(ioWeight, fmt.Sprint(device, " ", 1+(int(weight)-10)*9999/990))
		}
		return nil
	}
	err := weigh("default", valueOf(io.Weight))
	for _, d := range io.WeightDevice {
		err = cmp.Or(err, weigh(name(d.LinuxBlockIODevice), valueOf(d.Weight)))
	}
	throttle := func(key string, devices []specs.LinuxThrottleDevice) {
		for _, d := range devices {
			v.setEntry(ioMax, fmt.Sprintf("%s %s=%s", name(d.LinuxBlockIODevice), key, ceiling(cmp.Or(int64(d.Rate), -1))))
		}
	}
	throttle("rbps", io.ThrottleReadBpsDevice)
	throttle("wbps", io.ThrottleWriteBpsDevice)
	throttle("riops", io.ThrottleReadIOPSDevice)
	throttle("wiops", io.ThrottleWriteIOPSDevice)
	return err
}

// setFile takes a value in the kernel's syntax, and respells it as the kernel will.
func (v values) setFile(file, text string) error {
	switch controller, _, _ := strings.Cut(file, "."); {
	case !slices.Contains([]string{"cpu", "cpuset", "dmem", "hugetlb", "io", "memory", "misc", "pids", "rdma"}, controller),
		strings.ContainsFunc(file, func(r rune) bool { return !manager.IsUnitChar(r) }):
		return errors.New("this is not a file of a controller")
	case file == "cpu.weight.nice" || file == "io.bfq.weight":
		return fmt.Errorf("use %s.weight", controller)
	case text == "" || len(text) > maxValueBytes:
		return fmt.Errorf("a value takes 1 to %d bytes", maxValueBytes)
	}
	switch {
	case countsBytes(file):
		return v.setMemory(file, text)
	case file == pidsMax:
		return v.setTasks(text)
	case file == cpusetCPUs || file == cpusetMems:
		return v.setList(file, text)
	case file == cpuMax:
		return v.setCPUMax(text)
	case file == cpuWeight:
		return v.setCPUWeight(text)
	case file == cpuIdle && text == "1":
		return v.setCPUWeight("idle")
	case file == cpuIdle && text == "0":
		delete(v, cpuIdle)
	case file == cpuIdle:
		return fmt.Errorf("%q is neither 0 nor 1", text)
	case perDevice(file):
		return v.setEntries(file, text)
	default:
		v[file] = text
	}
	return nil
}

func countsBytes(file string) bool {
	switch file {
	case memoryMax, memoryHigh, memoryLow, memoryMin, swapMax, "memory.swap.high", zswapMax:
		return true
	}
	return strings.HasPrefix(file, "hugetlb.") && strings.HasSuffix(file, ".max")
}

func perDevice(file string) bool {
	return file == ioMax || file == ioWeight || file == ioLatency || file == "rdma.max" || file == "misc.max" || file == "dmem.max"
}

func (v values) setEntries(file, text string) error {
	for line := range strings.Lines(text) {
		switch fields := strings.Fields(line); {
		case len(fields) == 1 && file == ioWeight:
			v.setEntry(file, "default "+line)
		case len(fields) == 1:
			return fmt.Errorf("%q is not a device and its limits", fields[0])
		case len(fields) > 1:
			v.setEntry(file, line)
		}
	}
	return nil
}

func (v values) setCPUMax(text string) error {
	quotaText, periodText, _ := strings.Cut(text, " ")
	quota, period := number(quotaText), number(cmp.Or(periodText, itoa(defaultPeriod)))
	if quotaText == unlimited {
		quota = new(int64(-1))
	}
	if quota == nil || *quota == 0 || period == nil || *period < leastQuota || *period > longestPeriod {
		return fmt.Errorf("%q is not a quota and a period of 1000 to 1000000 µs", text)
	}
	v.setQuota(*quota, *period)
	return nil
}

func (v values) setCPUWeight(text string) (err error) {
	delete(v, cpuWeight)
	delete(v, cpuIdle)
	switch text {
	case "":
	case "idle":
		v[cpuIdle] = "1"
	default:
		v[cpuWeight], err = parseWeight(text)
	}
	return err
}

func parseWeight(text string) (string, error) {
	if n := number(text); n != nil && *n >= 1 && *n <= 10000 {
		return itoa(*n), nil
	}
	return "", fmt.Errorf("%q is not a weight from 1 to 10000", text)
}
