package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/internal/inventory"
	"github.com/cgrun/cgrun/pkg/report"
)

func newStopCommand() *cobra.Command {
	var grace durationFlag
	var asJSON bool
	var labels []string
	cmd := naming(true, &cobra.Command{
		Use:   "stop RUN... | --label KEY[=VALUE]",
		Short: "Stop runs gracefully, and print the evidence",
		Long: `Stop runs as a timeout would: the stop signal, the grace, then KILL.

An abandoned or foreign scope is thawed and given its grace too, but only its
cgroup can show that it is empty. The status is 123 if anything may be left,
even if that is only cgrun's own controller.`,
		RunE: func(cmd *cobra.Command, names []string) error {
			labelled, err := findLabelled(labels)
			if err != nil {
				return err
			}
			stopped := make([]*inventory.Evidence, len(names)+len(labelled))
			var endedUnclean atomic.Bool
			stop := func(i int, r inventory.Run) (err error) {
				wait := r.Grace()
				if grace.given {
					wait = grace.value
				}
				if stopped[i], err = r.Stop(cmd.Context(), wait); !errors.Is(err, inventory.ErrEnded) {
					return err
				}
				line := r.ID + " had already ended"
				if r.Verdict != "" && r.Verdict != report.Clean {
					line += fmt.Sprintf(`, and its cleanup was %s; see "cgrun inspect %s"`, r.Verdict, r.ID)
					endedUnclean.Store(true)
				}
				complain(line)
				return nil
			}
			var failure error
			if labels == nil {
				failure = forEachRun(names, stop)
			} else {
				failure = reportFailures(inventory.ForEachOf(labelled, stop))
			}
			stopped = slices.DeleteFunc(stopped, func(e *inventory.Evidence) bool { return e == nil })
			if endedUnclean.Load() || slices.ContainsFunc(stopped, func(e *inventory.Evidence) bool { return !e.Clean() }) {
				failure = exitStatus(statusNotClean)
			}
			if asJSON {
				return cmp.Or(printJSON(os.Stdout, stopped), failure)
			}
			var lines []string
			for _, e := range stopped {
				lines = append(lines, describeEvidence(e)...)
			}
			return cmp.Or(printLines(lines...), failure)
		},
	})
	cmd.Flags().Var(&grace, "grace", "most time between the stop signal and KILL (default: the run's own, or 5s)")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the evidence as an array of objects")
	cmd.Flags().StringArrayVar(&labels, "label", nil, "stop every live run that has this label, as `KEY[=VALUE]`")
	return orFlag("label", cmd)
}

// findLabelled returns the live runs that have all the labels, or none if no label is
// given. To find none is no failure, since a script cleans up whether or not anything is left.
func findLabelled(labels []string) ([]inventory.Run, error) {
	if err := checkLabels(labels); err != nil || labels == nil {
		return nil, err
	}
	runs, err := hostInventory("").Select(inventory.Filter{Labels: labels})
	if err == nil && len(runs) == 0 {
		complain("no live run has the label " + strings.Join(labels, " and "))
	}
	return runs, err
}

// describeEvidence gives a line that names the run, and indents the rest.
func describeEvidence(e *inventory.Evidence) []string {
	cgroup := namedLayer{"cgroup " + e.Cgroup.Unit, e.Cgroup.Layer}.String()
	var lines []string
	if e.Report != nil {
		if lines = summary(e.Report); !e.Clean() {
			lines = append(lines, "now: "+cgroup)
		}
	} else {
		lines = []string{e.ID + ": stopped"}
		if e.KilledTotal > 0 {
			lines = append(lines, "killed: "+processes(e.Killed, e.KilledTotal, "", 10))
		}
		lines = append(lines, cgroup+"; no evidence from groups or reaper")
		if e.Verdict != "" && e.Verdict != report.Clean {
			lines = append(lines, "the run's own verdict is "+string(e.Verdict))
		}
	}
	if e.SurvivorsTotal > 0 {
		lines = append(lines, "left: "+processes(e.Survivors, e.SurvivorsTotal, "surviving ", 10))
	}
	for _, own := range e.OwnProcesses {
		lines = append(lines, "left: "+describeOwnProcess(own))
	}
	for _, warning := range e.Warnings {
		lines = append(lines, "warning: "+warning)
	}
	for i := 1; i < len(lines); i++ {
		lines[i] = "  " + lines[i]
	}
	return lines
}

func describeOwnProcess(own inventory.OwnProcess) string {
	line := "cgrun's own " + own.Role
	if own.PID != 0 {
		line += fmt.Sprintf(" (pid %d)", own.PID)
	}
	if own.Suspended {
		return line + ", which is suspended; it finishes when it is continued"
	}
	return line + ", which has not finished; it may be waiting for its output to be read"
}
