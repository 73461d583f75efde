package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/internal/config"
	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/inventory"
	"github.com/cgrun/cgrun/internal/text"
)

// firstReading is how long the rates of the first frame are measured for.
const firstReading = 500 * time.Millisecond

// topOrders are the values of "top --sort". On a terminal, the first letter of each is its key.
func topOrders() []string { return []string{"cpu", "memory", "procs"} }

// top is one use of "cgrun top".
type top struct {
	selection
	order    string
	interval durationFlag
	meter    inventory.Meter
}

func newTopCommand() *cobra.Command {
	t := &top{interval: durationFlag{2 * time.Second, true}}
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Show what runs and their steps are using now",
		Long: `Show the live runs, each with its steps, and what they are using now.

CPU% is 100 for one busy processor. PRESSURE is the share of the time, in percent,
in which some process waited for a processor, for memory and for I/O. A ~ marks
memory that the host does not count, and that was added up from the processes.

On a terminal the table is refreshed: c, m and p sort it, and q leaves. Anywhere
else it is printed once.`,
		Example:           "  cgrun top --sort memory --foreign",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(*cobra.Command, []string) error { return t.run() },
	}
	t.declare(cmd.Flags())
	cmd.Flags().StringVar(&t.order, "sort", "cpu", "put first the runs with the most `cpu|memory|procs`")
	cmd.Flags().Var(&t.interval, "interval", "time between refreshes")
	return cmd
}

func (t *top) run() error {
	if err := config.OneOf(t.order, topOrders()...); err != nil {
		return fmt.Errorf("--sort: %w", err)
	}
	if err := cmp.Or(checkInterval(&t.interval), t.parse()); err != nil {
		return err
	}
	if _, err := t.read(); err != nil {
		return err
	}
	wait := min(firstReading, t.interval.value)
	if _, height := terminalSize(); height > 0 {
		return t.refresh(wait)
	}
	time.Sleep(wait)
	loads, err := t.read()
	if err != nil {
		return err
	}
	return printLines(t.table(loads, 0)...)
}

func (t *top) read() ([]inventory.RunLoad, error) {
	runs, err := t.runs()
	return t.meter.Read(slices.DeleteFunc(runs, func(r inventory.Run) bool { return r.State == inventory.Failed })), err
}

// refresh draws a frame after wait, and then at each interval, until the user leaves.
func (t *top) refresh(wait time.Duration) error {
	screen := openScreen()
	defer screen.close()
	var loads []inventory.RunLoad
	for due := time.After(wait); ; {
		select {
		case <-due:
			var err error
			if loads, err = t.read(); err != nil {
				return err
			}
			due = time.After(t.interval.value)
		case key := <-screen.keys:
			if key == 'q' {
				return nil
			}
			if i := slices.IndexFunc(topOrders(), func(order string) bool { return order[0] == key }); i >= 0 {
				t.order = topOrders()[i]
			}
		case sig := <-screen.signals:
			screen.obey(sig)
		}
		width, _ := terminalSize()
		heading := fit(fmt.Sprintf("%s  sorted by %s  (c cpu, m memory, p procs, q quit)", time.Now().Format(time.TimeOnly), t.order), max(width, 1))
		if err := drawFrame(append([]string{heading}, t.table(loads, width)...)); err != nil {
			return err
		}
	}
}

func (t *top) compare(a, b inventory.Load) int {
	switch t.order {
	case "memory":
		return cmp.Compare(orLeast(b.MemoryBytes), orLeast(a.MemoryBytes))
	case "procs":
		return cmp.Compare(b.Processes, a.Processes)
	}
	return cmp.Compare(orLeast(b.CPUs), orLeast(a.CPUs))
}

func (t *top) table(loads []inventory.RunLoad, width int) []string {
	columns := []column{
		{title: "ID"}, {title: "UNIT", least: 8}, {title: "USER", least: 5}, {title: "STATE"},
		{title: "PROCS", figures: true}, {title: "CPU%", figures: true}, {title: "MEMORY", figures: true}, {title: "PRESSURE", figures: true},
		{title: "COMMAND", least: 10},
	}
	var rows [][]string
	add := func(names []string, load inventory.Load, command string) {
		row := slices.Concat(names, loadCells(load))
		for i := range row {
			row[i] = cmp.Or(fit(text.Line(row[i]), longestUnit), "-")
		}
		rows = append(rows, append(row, cmp.Or(fit(command, 1000), "-")))
	}
	slices.SortStableFunc(loads, func(a, b inventory.RunLoad) int { return t.compare(a.Load, b.Load) })
	for _, load := range loads {
		r := load.Run
		add([]string{shownID(r), r.Unit, r.User, string(r.State)}, load.Load, commandOf(r))
		slices.SortStableFunc(load.Steps, func(a, b inventory.StepLoad) int { return t.compare(a.Load, b.Load) })
		for _, step := range load.Steps {
			add([]string{r.ID + "/" + strconv.Itoa(step.Number), "", r.User, "step"}, step.Load, text.Line(step.Command))
		}
	}
	return formatTable(columns, rows, width)
}

func loadCells(load inventory.Load) []string {
	if load == (inventory.Load{}) {
		return make([]string, 4) // The run has no cgroup to measure.
	}
	percent := func(share float64) string { return strconv.FormatFloat(100*share, 'f', 0, 64) }
	// The counter and the clock are not read at the same instant.
	stalled := func(share float64) string { return percent(min(share, 1)) }
	memory := figure("", load.MemoryBytes, units.RoughSize) + figure("/", load.MemoryLimit, units.RoughSize)
	if load.MemoryEstimated {
		memory = "~" + memory
	}
	pressure := figure("", load.CPUPressure, stalled) + figure("/", load.MemoryPressure, stalled) + figure("/", load.IOPressure, stalled)
	return []string{strconv.Itoa(load.Processes), figure("", load.CPUs, percent), memory, pressure}
}
