package inventory

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/proc"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// Load is what a run or a step is using now, its steps included. A figure that the host
// cannot give is nil.
type Load struct {
	Processes int
	// CPUs is the number of processors that it kept busy since the last reading.
	CPUs                     *float64
	MemoryBytes, MemoryLimit *int64
	// MemoryEstimated means that the host does not count the cgroup's memory. MemoryBytes
	// then adds up the processes' resident sizes, so a shared page counts more than once.
	MemoryEstimated bool
	// Each pressure is the share of that time, from 0 to 1, in which some process had to wait.
	CPUPressure, MemoryPressure, IOPressure *float64
}

// RunLoad is the load of a live run.
type RunLoad struct {
	Run  Run
	Load Load
	// Steps are the live ones, in the order of their numbers.
	Steps []StepLoad
}

// StepLoad is the load of a live step.
type StepLoad struct {
	Number int
	// Command is the command line of its oldest process.
	Command string
	Load    Load

	oldestPID int
}

// A Meter turns the counters of cgroups into rates, by reading them again and again.
// The zero value is ready, and its first reading has no rates.
type Meter struct {
	// previous and current have the counters of each cgroup, by its inode number.
	previous, current map[uint64]reading
	// previousBegan is when the reading of previous began.
	previousBegan time.Time
}

type reading struct {
	at    time.Time
	usage report.Usage
}

// Read measures the runs. It leaves out those that have ended since they were listed.
func (m *Meter) Read(runs []Run) (loads []RunLoad) {
	began := time.Now()
	m.current = map[uint64]reading{}
	for _, r := range runs {
		if r.dir == "" {
			loads = append(loads, RunLoad{Run: r})
		} else if c, err := r.open(); err == nil {
			loads = append(loads, m.readRun(r, c))
			_ = c.Close()
		}
	}
	m.previous, m.previousBegan = m.current, began
	addStepCommands(loads)
	return loads
}

func (m *Meter) readRun(r Run, c *scope.Cgroup) RunLoad {
	load := RunLoad{Run: r}
	if r.Foreign {
		load.Load, _ = m.readCgroup(c)
	} else if payload, err := c.Child(payloadName); err == nil {
		defer payload.Close()
		load.Load, _ = m.readCgroup(payload)
		load.Steps = m.readSteps(payload, 0)
		slices.SortFunc(load.Steps, func(a, b StepLoad) int { return cmp.Compare(a.Number, b.Number) })
	}
	return load
}

// readSteps measures the steps below parent that have processes.
func (m *Meter) readSteps(parent *scope.Cgroup, depth int) (steps []StepLoad) {
	names, _ := parent.Children() // A cgroup that has just been removed has no steps.
	for _, name := range names {
		number, isStep := stepOfCgroup(name)
		if !isStep || depth == maxDepth {
			continue
		}
		c, err := parent.Child(name)
		if err != nil {
			continue
		}
		if load, pids := m.readCgroup(c); len(pids) > 0 {
			steps = append(steps, StepLoad{Number: number, Load: load, oldestPID: oldest(pids)})
			steps = append(steps, m.readSteps(c, depth+1)...)
		}
		_ = c.Close()
	}
	return steps
}

func (m *Meter) readCgroup(c *scope.Cgroup) (load Load, pids []int) {
	pids, _ = c.PIDs()
	load = Load{Processes: len(pids), MemoryBytes: c.CurrentMemory(), MemoryLimit: c.Limits().MemoryBytes}
	if load.MemoryBytes == nil {
		load.MemoryBytes, load.MemoryEstimated = new(residentBytes(pids)), true
	}
	var stat unix.Stat_t
	if unix.Fstat(int(c.Dir().Fd()), &stat) != nil {
		return load, pids
	}
	now := reading{time.Now(), c.Usage()}
	if m.current[stat.Ino] = now; m.previous == nil {
		return load, pids
	}
	// A cgroup that is new since the last reading has counted from 0.
	before := m.previous[stat.Ino]
	elapsed := now.at.Sub(cmp.Or(before.at, m.previousBegan)).Seconds()
	rate := func(was, is *float64) *float64 {
		if is == nil {
			return nil
		}
		return new((*is - *cmp.Or(was, new(0.0))) / elapsed)
	}
	load.CPUs = rate(before.usage.CPUSeconds, now.usage.CPUSeconds)
	load.CPUPressure = rate(before.usage.CPUPressureSeconds, now.usage.CPUPressureSeconds)
	load.MemoryPressure = rate(before.usage.MemoryPressureSeconds, now.usage.MemoryPressureSeconds)
	load.IOPressure = rate(before.usage.IOPressureSeconds, now.usage.IOPressureSeconds)
	return load, pids
}

// residentBytes adds up the memory that each process has mapped in.
func residentBytes(pids []int) (total int64) {
	for _, pid := range pids {
		var size, resident int64
		statm, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/statm")
		_, _ = fmt.Sscan(string(statm), &size, &resident) // A process that has gone counts as 0.
		total += resident * int64(os.Getpagesize())
	}
	return total
}

// addStepCommands reads all the command lines together, so that they share one deadline.
func addStepCommands(loads []RunLoad) {
	var steps []*StepLoad
	var pids []int
	for _, load := range loads {
		for i := range load.Steps {
			steps, pids = append(steps, &load.Steps[i]), append(pids, load.Steps[i].oldestPID)
		}
	}
	for i, line := range proc.Commands(pids, commandWait) {
		steps[i].Command = line
	}
}

// stepOfCgroup returns the number in the name of a step's cgroup.
func stepOfCgroup(name string) (number int, isStep bool) {
	digits, isStep := strings.CutPrefix(name, "step-")
	number, err := strconv.Atoi(digits)
	return number, isStep && err == nil && number > 0
}
