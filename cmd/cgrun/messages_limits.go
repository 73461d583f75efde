package main

import (
	"fmt"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/pkg/report"
)

// ceilingsReached says where a lack of memory or of processes harmed the command.
func ceilingsReached(r *report.Report) []string {
	var lines []string
	byOOMD := positive(r.Usage.OOMDKills)
	if byOOMD {
		lines = append(lines, `out of memory (OOM); systemd-oomd killed processes of the run, and "journalctl -u systemd-oomd" says why`)
	}
	if positive(r.Usage.OOMKills) || r.Outcome == report.OOM && !byOOMD {
		lines = append(lines, outOfMemory(r))
	}
	if positive(r.Usage.RefusedForks) {
		lines = append(lines, refusedForks(r))
	}
	return lines
}

func outOfMemory(r *report.Report) string {
	where := figure(" at the limit of ", r.Limits.MemoryBytes, units.RoughSize)
	if own := r.Usage.OOMEvents; own != nil && *own == 0 {
		where = " in a nested run, an enclosing cgroup or the host"
	}
	line := "out of memory (OOM)" + where
	if positive(r.Usage.OOMKills) {
		line += "; the kernel killed " + count(int(*r.Usage.OOMKills), "")
	}
	return line
}

func refusedForks(r *report.Report) string {
	line := "the kernel refused 1 fork"
	if n := *r.Usage.RefusedForks; n > 1 {
		line = fmt.Sprintf("the kernel refused %d forks", n)
	}
	// The count does not say whose limit it was, but the peak shows whether the run's
	// own was reached.
	limit, peak := r.Limits.PIDs, r.Usage.PIDsPeak
	if limit == nil || peak != nil && *peak < *limit {
		return line + " at the process limit of a nested run or an enclosing cgroup"
	}
	return fmt.Sprintf("%s at the limit of %d processes and threads (--pids)", line, *limit)
}

func positive(n *int64) bool { return n != nil && *n > 0 }
