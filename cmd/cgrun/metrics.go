package main

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/internal/inventory"
	"github.com/cgrun/cgrun/internal/text"
)

// maxAbandonedSeries bounds the series that name single runs.
const maxAbandonedSeries = 100

func newMetricsCommand() *cobra.Command {
	var output string
	cmd := &cobra.Command{
		Use:               "metrics",
		Short:             "Print Prometheus metrics, for node_exporter's textfile collector",
		Example:           "  cgrun metrics --output /var/lib/prometheus/node-exporter/cgrun.prom",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(*cobra.Command, []string) error {
			runs, err := hostInventory("").List(inventory.Include{Finished: true})
			if err != nil {
				return err
			}
			caller := strconv.Itoa(os.Geteuid())
			if account, err := user.LookupId(caller); err == nil {
				caller = account.Username
			}
			if output != "" {
				return replaceFile(output, formatMetrics(runs, caller))
			}
			_, err = os.Stdout.WriteString(formatMetrics(runs, caller))
			return err
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "replace this `FILE` in one step, so that a collector never reads half")
	return cmd
}

// gauge is one metric: its values by label set.
type gauge struct {
	name, help string
	values     map[string]float64
}

// formatMetrics always has series for the caller, so that an idle host reads 0
// and not absent.
func formatMetrics(runs []inventory.Run, caller string) string {
	var all []gauge
	declare := func(name, help string) map[string]float64 {
		all = append(all, gauge{name, help, map[string]float64{}})
		return all[len(all)-1].values
	}
	count := declare("cgrun_runs", "Runs that have a scope.")
	members := declare("cgrun_processes", "Processes in those runs.")
	memory := declare("cgrun_memory_bytes", "Memory used by those runs, where the host counts it.")
	oldest := declare("cgrun_oldest_run_age_seconds", "Age of the oldest of those runs.")
	abandoned := declare("cgrun_abandoned_run_info", "The oldest abandoned runs, up to 100.")
	recent := declare("cgrun_recent_runs", "Recorded runs that ended in the last hour.")

	users := map[string]bool{caller: true}
	for _, r := range runs {
		if r.State == inventory.Finished {
			if time.Since(r.EndedAt) < time.Hour {
				recent[labelSet("user", r.User, "outcome", knownWord(string(r.Outcome)), "verdict", knownWord(string(r.Verdict)))]++
			}
			continue
		}
		users[r.User] = true
		labels := labelSet("user", r.User, "state", string(r.State))
		count[labels]++
		members[labels] += float64(r.Processes)
		oldest[labels] = max(oldest[labels], r.Age().Round(time.Second).Seconds())
		if r.MemoryBytes != nil {
			memory[labels] += float64(*r.MemoryBytes)
		}
		if r.State == inventory.Abandoned && len(abandoned) < maxAbandonedSeries {
			abandoned[labelSet("user", r.User, "id", r.ID, "unit", r.Unit, "program", program(r))] = 1
		}
	}
	for name := range users {
		for _, state := range []inventory.State{inventory.Running, inventory.Stopping, inventory.Frozen, inventory.Abandoned} {
			count[labelSet("user", name, "state", string(state))] += 0
		}
	}
	var b strings.Builder
	for _, g := range all {
		if len(g.values) > 0 {
			fmt.Fprintf(&b, "# HELP %s %s\n# TYPE %[1]s gauge\n", g.name, g.help)
		}
		for _, labels := range slices.Sorted(maps.Keys(g.values)) {
			fmt.Fprintf(&b, "%s{%s} %s\n", g.name, labels, strconv.FormatFloat(g.values[labels], 'f', -1, 64))
		}
	}
	return b.String()
}

// program leaves out the arguments, which may be secret and would leave the host.
func program(r inventory.Run) string {
	if len(r.Command) == 0 {
		return ""
	}
	return fit(text.Line(filepath.Base(r.Command[0])), 64)
}

// knownWord keeps a forged record from adding series without end.
func knownWord(word string) string {
	const known = "exited signaled timeout idle_timeout cpu_limit output_limit oom stopped exec_failed refused " +
		"supervisor_timeout supervisor_lost clean forced unclean none"
	if word = cmp.Or(word, "none"); slices.Contains(strings.Fields(known), word) {
		return word
	}
	return "other"
}

// labelSet formats names and values, given in turn.
func labelSet(pairs ...string) string {
	var labels []string
	for pair := range slices.Chunk(pairs, 2) {
		value := strings.ReplaceAll(strings.ReplaceAll(text.Line(pair[1]), `\`, `\\`), `"`, `\"`)
		labels = append(labels, pair[0]+`="`+value+`"`)
	}
	return strings.Join(labels, ",")
}

func replaceFile(name, content string) error {
	// A rename would replace a device such as /dev/stdout.
	if info, err := os.Lstat(name); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("--output: %s is not a regular file", name)
	}
	f, err := os.CreateTemp(filepath.Dir(name), ".cgrun-metrics-*")
	if err != nil {
		return fmt.Errorf("--output: %w", err)
	}
	_, err = f.WriteString(content)
	if err = cmp.Or(err, f.Chmod(0o644), f.Close()); err == nil {
		err = os.Rename(f.Name(), name)
	}
	if err != nil {
		_ = os.Remove(f.Name())
		return fmt.Errorf("--output: %w", err)
	}
	return nil
}
