package scope

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/cgrun/cgrun/pkg/report"
)

// Usage reads the counters of the cgroup and everything that was ever below
// it. What the host does not count is nil, as is WallSeconds.
func (c *Cgroup) Usage() report.Usage {
	cpu := c.text("cpu.stat")
	hits := c.ceilingHits(cpu)
	usage := report.Usage{
		CPUSeconds:       seconds(counter(cpu, "usage_usec")),
		UserSeconds:      seconds(counter(cpu, "user_usec")),
		SystemSeconds:    seconds(counter(cpu, "system_usec")),
		ThrottledSeconds: seconds(hits.throttledTime),
		ThrottledPeriods: hits.throttledPeriods,

		MemoryPeakBytes:  number(c.text("memory.peak")),
		SwapPeakBytes:    number(c.text("memory.swap.peak")),
		MemoryHighEvents: hits.high,
		OOMKills:         hits.oomKills,
		OOMEvents:        hits.oomEvents,

		PIDsPeak:     number(c.text("pids.peak")),
		RefusedForks: hits.refusedForks,

		CPUPressureSeconds:    stalled(c.text("cpu.pressure")),
		MemoryPressureSeconds: stalled(c.text("memory.pressure")),
		IOPressureSeconds:     stalled(c.text("io.pressure")),
	}
	if hits.oomdKills > 0 {
		usage.OOMDKills = &hits.oomdKills
	}
	if text, err := c.read("io.stat"); err == nil {
		io := parseIOStat(text).totals(os.DirFS("/sys"))
		usage.IOReadBytes, usage.IOWriteBytes = new(io["rbytes"]), new(io["wbytes"])
		usage.IOReads, usage.IOWrites = new(io["rios"]), new(io["wios"])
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

func orZero(n *int64) int64 {
	if n == nil {
		return 0
	}
	return *n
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
