package teardown

import (
	"slices"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/linux/proc"
	"github.com/cgrun/cgrun/pkg/report"
)

const (
	// maxNamed bounds the report's lists of processes.
	maxNamed = 64
	// namingTime bounds the wait for command lines.
	namingTime = 300 * time.Millisecond
)

// Roster records which processes a teardown signalled, for the report alone.
// The zero value is ready.
type Roster struct {
	// last is the last signal sent to each number.
	last  map[int]syscall.Signal
	named []report.Process
}

// Add records that sig is about to be sent. A dead process has no command line,
// so this comes first.
func (r *Roster) Add(pids []int, sig syscall.Signal) {
	r.add(pids, sig, name)
}

func (r *Roster) add(pids []int, sig syscall.Signal, name func([]int) []report.Process) {
	if r.last == nil {
		r.last = make(map[int]syscall.Signal, len(pids))
	}
	var unnamed []int
	for _, pid := range pids {
		if _, known := r.last[pid]; !known && len(r.named)+len(unnamed) < maxNamed {
			unnamed = append(unnamed, pid)
		}
		r.last[pid] = sig
	}
	if len(unnamed) > 0 {
		r.named = append(r.named, name(unnamed)...)
	}
}

// Into lists the killed and the survivors.
func (r *Roster) Into(c *report.Cleanup, survivors []int) {
	slices.Sort(survivors)
	survivors = slices.Compact(survivors)
	for _, pid := range survivors {
		delete(r.last, pid)
	}
	c.Killed, c.KilledTotal = []report.Process{}, len(r.last)
	for _, process := range r.named {
		if sig, killed := r.last[process.PID]; killed {
			process.Signal = units.SignalName(sig)
			c.Killed = append(c.Killed, process)
		}
	}
	c.Survivors, c.SurvivorsTotal = name(survivors[:min(len(survivors), maxNamed)]), len(survivors)
}

func name(pids []int) []report.Process {
	named := make([]report.Process, len(pids))
	for i, line := range proc.Commands(pids, namingTime) {
		named[i] = report.Process{PID: pids[i], Command: line}
	}
	return named
}
