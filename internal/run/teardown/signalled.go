package teardown

import (
	"maps"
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
	// namingTime bounds the wait for command lines, which a process that is stuck in
	// the kernel can hold up.
	namingTime = 300 * time.Millisecond
)

// signalledList records which processes a teardown signalled. It is only for the
// report: nothing is ever signalled because it is listed. The zero value is ready.
type signalledList struct {
	// last is the last signal sent to each PID.
	last  map[int]syscall.Signal
	named []report.Process
}

// add records that sig is about to be sent. Call it before sending, because a dead
// process has no command line.
func (l *signalledList) add(pids []int, sig syscall.Signal) { l.addNamedBy(describe, pids, sig) }

func (l *signalledList) addNamedBy(describe func([]int) []report.Process, pids []int, sig syscall.Signal) {
	if l.last == nil {
		l.last = make(map[int]syscall.Signal, len(pids))
	}
	var unnamed []int
	for _, pid := range pids {
		if _, known := l.last[pid]; !known && len(l.named)+len(unnamed) < maxNamed {
			unnamed = append(unnamed, pid)
		}
		l.last[pid] = sig
	}
	if len(unnamed) > 0 {
		l.named = append(l.named, describe(unnamed)...)
	}
}

// take adds the processes of another list.
func (l *signalledList) take(other *signalledList) {
	if l.last == nil {
		l.last = map[int]syscall.Signal{}
	}
	maps.Copy(l.last, other.last)
	l.named = append(l.named, other.named[:min(len(other.named), maxNamed-len(l.named))]...)
}

// report lists the survivors in c, and every other signalled process as killed.
func (l *signalledList) report(c *report.Cleanup, survivors []int) {
	slices.Sort(survivors)
	survivors = slices.Compact(survivors)
	for _, pid := range survivors {
		delete(l.last, pid)
	}
	c.Killed, c.KilledTotal = []report.Process{}, len(l.last)
	for _, process := range l.named {
		if sig, killed := l.last[process.PID]; killed {
			process.Signal = units.SignalName(sig)
			c.Killed = append(c.Killed, process)
		}
	}
	c.Survivors, c.SurvivorsTotal = describe(survivors[:min(len(survivors), maxNamed)]), len(survivors)
}

func describe(pids []int) []report.Process {
	named := make([]report.Process, len(pids))
	for i, line := range proc.Commands(pids, namingTime) {
		named[i] = report.Process{PID: pids[i], Command: line}
	}
	return named
}
