package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	pause = 100 * time.Millisecond
	// kernelTick is the longest usual period of the kernel's clock. A migration ends on a tick, so
	// after a fixed pause every sample would begin at the same point between two.
	kernelTick = 10 * time.Millisecond
)

// trial takes one measurement.
type trial func() (float64, error)

// samples are one trial's measurements, sorted.
type samples []float64

func (s samples) quantile(q float64) float64 {
	position := q * float64(len(s)-1)
	low := int(position)
	return s[low] + (s[min(low+1, len(s)-1)]-s[low])*(position-float64(low))
}

func (s samples) median() float64 { return s.quantile(0.5) }

// format gives the median and, in brackets, the quartiles.
func (s samples) format(unit string) string {
	return fmt.Sprintf("%.1f %s (%.1f to %.1f)", s.median(), unit, s.quantile(0.25), s.quantile(0.75))
}

// interleave takes n samples of each trial, after one round to warm up. Each
// round starts with another trial.
func interleave(n int, trials ...trial) ([]samples, error) {
	all := make([]samples, len(trials))
	for round := range n + 1 {
		for turn := range trials {
			i := (round + turn) % len(trials)
			time.Sleep(pause + rand.N(kernelTick)) //nolint:gosec // It is no secret.
			value, err := trials[i]()
			if err != nil {
				return nil, err
			}
			if round > 0 {
				all[i] = append(all[i], value)
			}
		}
	}
	for _, s := range all {
		slices.Sort(s)
	}
	return all, nil
}

func millisecondsSince(start time.Time) float64 {
	return float64(time.Since(start)) / float64(time.Millisecond)
}

func command(argv ...string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = os.Stderr
	return cmd
}

// timed measures a command from its start to its exit, which must be with 0.
func timed(argv ...string) trial {
	return func() (float64, error) {
		cmd := command(argv...)
		start := time.Now()
		if err := cmd.Run(); err != nil {
			return 0, fmt.Errorf("%s: %w", cmd, err)
		}
		return millisecondsSince(start), nil
	}
}

// field returns the rest of the file's first line with this prefix. It is
// empty for a process that has gone.
func field(file, prefix string) string {
	text, _ := os.ReadFile(file)
	for line := range strings.Lines(string(text)) {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			return strings.TrimSpace(rest)
		}
	}
	return ""
}

func firstWord(s string) string {
	word, _, _ := strings.Cut(s, " ")
	return word
}

// number is a field's value, or zero if there is none.
func number(file, prefix string) float64 {
	n, _ := strconv.ParseFloat(firstWord(field(file, prefix)), 64)
	return n
}

// mebibytes adds up a figure that each process has in a file of /proc/PID.
func mebibytes(pids []int, file, prefix string) (sum float64) {
	for _, pid := range pids {
		sum += number(fmt.Sprintf("/proc/%d/%s", pid, file), prefix) / 1024
	}
	return sum
}

func pss(pids ...int) float64 { return mebibytes(pids, "smaps_rollup", "Pss:") }
