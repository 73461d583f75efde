package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/internal/config"
	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/inventory"
	"github.com/cgrun/cgrun/internal/text"
	"github.com/cgrun/cgrun/pkg/report"
)

// longestUnit is the most that systemd allows in a name.
const longestUnit = 255

// listing is one use of "cgrun list".
type listing struct {
	selection
	order string
	// limit is negative without -n.
	limit              int
	json, quiet, watch bool
	interval           durationFlag

	// These are parsed into the filter.
	states               []string
	olderThan, newerThan durationFlag
}

func newListCommand() *cobra.Command {
	l := &listing{limit: -1, interval: durationFlag{2 * time.Second, true}}
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List runs: your own, or everyone's for root",
		Long: `List runs, oldest first. The state is read from the run's cgroups: running,
stopping, frozen, or abandoned if cgrun's own processes are gone.`,
		Example:           "  cgrun list --state abandoned\n  cgrun list --all --label job=nightly --newer-than 1d\n  cgrun list --failed --unit 'nightly-*' -n 5",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(*cobra.Command, []string) error { return l.run() },
	}
	f := cmd.Flags()
	f.BoolVarP(&l.filter.Finished, "all", "a", false, "add finished runs, with outcome and verdict")
	l.declare(f)
	f.BoolVar(&l.filter.Failed, "failed", false, "only runs that are over or abandoned, without the status 0")
	f.StringSliceVar(&l.states, "state", nil, "only runs in this `STATE`")
	f.Var(&l.olderThan, "older-than", "only runs that started at least this long ago")
	f.Var(&l.newerThan, "newer-than", "only runs that started at most this long ago")
	f.StringVar(&l.order, "sort", "", "put first the runs with the most `age|duration|memory|cpu|procs`")
	f.VarP(countFlag{&l.limit}, "limit", "n", "only the latest `N` runs, or with --sort the first N")
	f.BoolVar(&l.json, "json", false, "print an array of objects")
	f.BoolVarP(&l.quiet, "quiet", "q", false, "print only the ids")
	f.BoolVarP(&l.watch, "watch", "w", false, "refresh until interrupted")
	f.Var(&l.interval, "interval", "time between refreshes")
	return cmd
}

func (l *listing) run() error {
	if err := l.parseFlags(); err != nil {
		return err
	}
	for {
		runs, err := l.runs()
		if err == nil {
			err = l.print(l.arrange(runs))
		}
		if err != nil || !l.watch {
			return err
		}
		time.Sleep(l.interval.value)
	}
}

func stateNames() (names []string) {
	for _, state := range inventory.States() {
		names = append(names, string(state))
	}
	return names
}

func checkInterval(interval *durationFlag) error {
	if interval.value < 100*time.Millisecond {
		return fmt.Errorf("--interval: %s is less than 100ms", interval)
	}
	return nil
}

func (l *listing) parseFlags() error {
	if err := cmp.Or(checkInterval(&l.interval), l.parse()); err != nil {
		return err
	}
	if err := config.OneOf(l.order, listOrders()...); err != nil && l.order != "" {
		return fmt.Errorf("--sort: %w", err)
	}
	// A script's unset variable must not select all runs, or none.
	if l.states != nil && len(l.states) == 0 {
		return errors.New("--state: the value is empty")
	}
	for _, state := range l.states {
		if err := config.OneOf(state, stateNames()...); err != nil {
			return fmt.Errorf("--state: %w", err)
		}
		l.filter.States = append(l.filter.States, inventory.State(state))
	}
	l.filter.MinAge = l.olderThan.value
	if l.newerThan.given {
		l.filter.MaxAge = &l.newerThan.value
	}
	return nil
}

func (l *listing) print(runs []inventory.Run) error {
	if l.json {
		return printJSON(os.Stdout, append([]inventory.Run{}, runs...))
	}
	if l.quiet {
		ids := make([]string, len(runs))
		for i, r := range runs {
			ids[i] = r.ID
		}
		return printLines(ids...)
	}
	width, height := terminalSize()
	lines := l.table(runs, width)
	if l.watch && height > 2 {
		return drawFrame(lines)
	} else if l.watch {
		lines = append(lines, "")
	}
	_, err := os.Stdout.WriteString(strings.Join(lines, "\n") + "\n")
	return err
}

func (l *listing) table(runs []inventory.Run, width int) []string {
	columns := []column{{title: "ID"}, {title: "UNIT", least: 8}, {title: "USER", least: 8}, {title: "STATE"}, {title: "AGE", figures: true}}
	finished := l.filter.Included().Finished
	// On a narrow terminal, outcome and verdict take the place of the usage.
	usage := !finished || width == 0 || width >= 110
	if usage {
		columns = append(columns, column{title: "PROCS", figures: true}, column{title: "MEMORY", figures: true}, column{title: "CPU", figures: true})
	}
	if finished {
		columns = append(columns, column{title: "OUTCOME", least: 10}, column{title: "VERDICT", least: 7})
	}
	rows := make([][]string, len(runs))
	for i, r := range runs {
		age, processes := "", strconv.Itoa(r.Processes)
		if !r.StartedAt.IsZero() {
			age = wholeSeconds(r.Age())
		}
		if r.State == inventory.Finished || r.State == inventory.Failed || r.Cgroup == "" {
			processes = ""
		}
		row := []string{shownID(r), r.Unit, r.User, string(r.State), age}
		if usage {
			row = append(row, processes, figure("", r.MemoryBytes, units.RoughSize), figure("", r.CPUSeconds, roughSeconds))
		}
		if finished {
			row = append(row, outcomeOf(r), string(r.Verdict))
		}
		// Every row is padded to the widest, and a record can say anything.
		for n := range row {
			row[n] = cmp.Or(fit(text.Line(row[n]), longestUnit), "-")
		}
		row = append(row, cmp.Or(fit(commandOf(r), 1000), "-"))
		rows[i] = row
	}
	return formatTable(append(columns, column{title: "COMMAND", least: 10}), rows, width)
}

// shownID is empty for a scope that has only its unit's name.
func shownID(r inventory.Run) string {
	if r.Foreign || r.ID == r.Unit {
		return ""
	}
	return r.ID
}

func wholeSeconds(d time.Duration) string { return units.RoughDuration(d.Truncate(time.Second)) }

func outcomeOf(r inventory.Run) string {
	switch {
	case r.Outcome == report.Exited && r.ExitCode != nil:
		return "exited " + strconv.Itoa(*r.ExitCode)
	case r.Outcome == report.Signaled:
		return "signaled " + strings.TrimPrefix(r.Signal, "SIG")
	}
	return string(r.Outcome)
}

// commandOf quotes a run's argv. A foreign scope has only a line of text.
func commandOf(r inventory.Run) string {
	if r.Foreign || r.State == inventory.Failed {
		return text.Line(strings.Join(r.Command, " "))
	}
	if len(r.Command) == 0 && r.Outcome != report.Refused && !r.StartedAt.IsZero() {
		return "(steps)"
	}
	return text.Command(r.Command)
}
