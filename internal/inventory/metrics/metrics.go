// Package metrics describes a host's runs in the text format of Prometheus.
package metrics

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cgrun/cgrun/internal/inventory"
	"github.com/cgrun/cgrun/internal/text"
)

const (
	// maxAbandonedSeries bounds the series that name single runs.
	maxAbandonedSeries = 100
	// maxUnits bounds the unit names that have series. Each user has that many, so that
	// nobody can crowd out another's jobs.
	maxUnits = 200
	// noRecord is the status that "wait" gives for a run that ended without a record.
	noRecord = 123
)

// gauge is one metric: its values by label set.
type gauge struct {
	name, help string
	values     map[string]float64
}

// Format returns the metrics of the runs. It always has series for the user named
// caller, so that a host without runs reads as 0 and not as absent.
func Format(runs []inventory.Run, caller string) string {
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

	status := declare("cgrun_unit_last_exit_status", "Exit status of the last finished run of a unit name.")
	duration := declare("cgrun_unit_last_duration_seconds", "How long that run took.")
	success := declare("cgrun_unit_last_success_timestamp_seconds", "When a run of that name last succeeded, or 0 if none is recorded.")
	omitted := declare("cgrun_units_omitted", "Unit names that have no series, because a user has more than 200.")

	named := map[string]int{}
	for _, job := range inventory.Jobs(runs) {
		r := job.Last
		if named[r.User]++; named[r.User] > maxUnits {
			omitted[labelSet("user", r.User)]++
			continue
		}
		labels := labelSet("user", r.User, "unit", fmt.Sprintf("%.255s", r.Unit))
		status[labels] = float64(*cmp.Or(r.ExitStatus, new(noRecord)))
		duration[labels] = float64(r.Duration().Milliseconds()) / 1000
		success[labels] = float64(max(job.LastSuccess.Unix(), 0))
	}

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

// program names the run's command without its arguments, which may be secret.
// Metrics are sent to other hosts.
func program(r inventory.Run) string {
	if len(r.Command) == 0 {
		return ""
	}
	return fmt.Sprintf("%.64s", text.Line(filepath.Base(r.Command[0])))
}

// knownWord maps any other word to "other", so that a forged record cannot add
// series without end.
func knownWord(word string) string {
	const known = "exited signaled timeout idle_timeout cpu_limit output_limit oom stopped exec_failed refused " +
		"sidecar_failed supervisor_timeout supervisor_lost clean forced unclean none"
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
