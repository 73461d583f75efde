package scope

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/cgrun/cgrun/pkg/report"
)

// Usage reads the counters of the cgroup and everything that was ever below
// it. What the host does not count is nil, as is WallSeconds.
func (c *Cgroup) Usage() report.Usage {
	cpu, memory := c.text("cpu.stat"), c.text("memory.events")
	usage := report.Usage{
		CPUSeconds:       seconds(counter(cpu, "usage_usec")),
		UserSeconds:      seconds(counter(cpu, "user_usec")),
		SystemSeconds:    seconds(counter(cpu, "system_usec")),
		ThrottledSeconds: seconds(counter(cpu, "throttled_usec")),
		ThrottledPeriods: counter(cpu, "nr_throttled"),

		MemoryPeakBytes:  number(c.text("memory.peak")),
		SwapPeakBytes:    number(c.text("memory.swap.peak")),
		MemoryHighEvents: counter(memory, "high"),
		OOMKills:         counter(memory, "oom_kill"),
		OOMEvents:        counter(c.text("memory.events.local"), "oom"),

		PIDsPeak:     number(c.text("pids.peak")),
		RefusedForks: counter(c.text("pids.events"), "max"),

		CPUPressureSeconds:    stalled(c.text("cpu.pressure")),
		MemoryPressureSeconds: stalled(c.text("memory.pressure")),
		IOPressureSeconds:     stalled(c.text("io.pressure")),
	}
	if io, err := c.read("io.stat"); err == nil {
		usage.IOReadBytes, usage.IOWriteBytes = sum(io, "rbytes="), sum(io, "wbytes=")
		usage.IOReads, usage.IOWrites = sum(io, "rios="), sum(io, "wios=")
	}
	return usage
}

// CPUTime is the processor time used so far. It needs no controller.
func (c *Cgroup) CPUTime() (time.Duration, error) {
	text, err := c.read("cpu.stat")
	if err != nil {
		return 0, err
	}
	used := counter(text, "usage_usec")
	if used == nil {
		return 0, fmt.Errorf("cpu.stat of %s reads %q", c.path, text)
	}
	return time.Duration(*used) * time.Microsecond, nil
}

// OOMGroupKilled reports whether the kernel ended this very cgroup, and not
// just one below it, under OOMKill.
func (c *Cgroup) OOMGroupKilled() bool {
	local := c.text("memory.events.local")
	if kills := counter(local, "oom_group_kill"); kills != nil {
		return *kills > 0
	}
	// Before Linux 5.17 it must be inferred.
	kills, own := counter(c.text("memory.events"), "oom_kill"), counter(local, "oom")
	return kills != nil && *kills > 0 && own != nil && *own > 0 && c.text(oomGroup) == "1"
}

// CurrentMemory is the bytes in use now, or nil without the memory controller.
func (c *Cgroup) CurrentMemory() *int64 { return number(c.text("memory.current")) }

// CurrentPIDs is the number of threads now, or nil without the pids controller.
func (c *Cgroup) CurrentPIDs() *int64 { return number(c.text("pids.current")) }

// Limits reads the cgroup's own ceilings. An ancestor's may be tighter.
func (c *Cgroup) Limits() report.Limits {
	limits := report.Limits{
		MemoryBytes:     number(c.text(memoryMax)),
		MemoryHighBytes: number(c.text(memoryHigh)),
		SwapBytes:       number(c.text(swapMax)),
		CPUSet:          c.text(cpusetCPUs),
		MemoryNodes:     c.text(cpusetMems),
		PIDs:            number(c.text(pidsMax)),
		IO:              c.text(ioMax),
	}
	if limits.MemoryBytes != nil {
		limits.OOM = string(OOMContinue)
		if c.text(oomGroup) == "1" {
			limits.OOM = string(OOMKill)
		}
	}
	quotaText, periodText, _ := strings.Cut(c.text(cpuMax), " ")
	if quota, period := number(quotaText), number(periodText); quota != nil && period != nil {
		limits.CPUs = new(float64(*quota) / float64(*period))
	}
	return limits
}

// text is a file's content, or "" if it cannot be had.
func (c *Cgroup) text(name string) string {
	text, _ := c.read(name)
	return text
}

// number is nil for anything but an integer, "max" included.
func number(text string) *int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return nil
	}
	return &n
}

// counter finds a key in a file of "key value" lines.
func counter(text, key string) *int64 {
	for line := range strings.SplitSeq(text, "\n") {
		if name, value, _ := strings.Cut(line, " "); name == key {
			return number(value)
		}
	}
	return nil
}

// sum adds up the fields that start with prefix.
func sum(text, prefix string) *int64 {
	var total int64
	for field := range strings.FieldsSeq(text) {
		if value, ok := strings.CutPrefix(field, prefix); ok {
			if n := number(value); n != nil {
				total += *n
			}
		}
	}
	return &total
}

// stalled reads the "some" line of a pressure file, which comes first.
func stalled(text string) *float64 {
	some, _, _ := strings.Cut(text, "\n")
	_, total, _ := strings.Cut(some, "total=")
	return seconds(number(total))
}

func seconds(microseconds *int64) *float64 {
	if microseconds == nil {
		return nil
	}
	return new(float64(*microseconds) / 1e6)
}
