package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cgrun/cgrun/pkg/report"
)

const phasesHeader = `Where a launch's time goes, in milliseconds: medians by the clocks of the command, a shell that runs date, and of its record.

| Run | Until the flags are read | Until the command runs | Until the scope is gone | Until cgrun has exited |
|---|---|---|---|---|
`

func (b *bench) phases() error {
	for _, run := range []struct {
		name  string
		flags []string
	}{{"`cgroup` back end", []string{"--cgroup-parent", b.cgroup}}, {"systemd", nil}, {"systemd, sandboxed", []string{"--sandbox"}}} {
		var columns [4]samples
		for range b.scaled(41, 2) {
			time.Sleep(pause)
			marks, err := landmarks(run.flags)
			if err != nil {
				return err
			}
			for i := range columns {
				columns[i] = append(columns[i], marks[i+1].Sub(marks[i]).Seconds()*1000)
			}
		}
		fmt.Print("| ", run.name, " |")
		for _, column := range columns {
			slices.Sort(column)
			fmt.Printf(" %.1f |", column.median())
		}
		fmt.Println()
	}
	return nil
}

const floorHeader = `What a run on the cgroup back end cannot do without: two starts of the executable, each timed as
"cgrun --version", and the command. Medians in milliseconds, and as a ratio to systemd-run --scope.

| Run | Two starts | The command | All else |
|---|---|---|---|
`

func (b *bench) floor() error {
	s, err := interleave(b.scaled(60, 3), timed("cgrun", "--cgroup-parent", b.cgroup, "--", "true"),
		timedLine("cgrun --version"), timedLine("true"), timedLine(inScope+"true"))
	if err != nil {
		return err
	}
	run, starts, command, peer := s[0].median(), 2*s[1].median(), s[2].median(), s[3].median()
	for _, part := range []float64{run, starts, command, run - starts - command} {
		fmt.Printf("| %.1f (%.2f×) ", part, part/peer)
	}
	fmt.Println("|")
	return nil
}

// landmarks makes one run, and returns the times that bound its phases.
func landmarks(flags []string) ([]time.Time, error) {
	cmd := command(slices.Concat([]string{"cgrun"}, flags, []string{"--", "sh", "-c", `exec date "+%s%N $CGRUN_ID"`})...)
	start := time.Now()
	output, err := cmd.Output()
	end := time.Now()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", cmd, err)
	}
	clock, id, _ := strings.Cut(strings.TrimSpace(string(output)), " ")
	ran, clockErr := strconv.ParseInt(clock, 10, 64)
	history := report.DefaultHistory()
	if history == nil {
		return nil, fmt.Errorf("no history: %w", os.ErrNotExist)
	}
	r, err := history.Load(id)
	if err = errors.Join(clockErr, err); err != nil {
		return nil, err
	}
	return []time.Time{start, r.StartedAt, time.Unix(0, ran), r.EndedAt, end}, nil
}
