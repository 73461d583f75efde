package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/internal/inventory"
)

func newGCCommand() *cobra.Command {
	var options inventory.CollectOptions
	var olderThan durationFlag
	var root string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "gc",
		Short: "Stop abandoned runs, and remove what old ones left",
		Long: `Stop abandoned runs, remove the empty cgroups and failed units that were
cgrun's, and prune records after 30 days, snapshots after 14 and kept scratch
after 7. Root does so for every user. Live runs and foreign scopes are never
touched.

The status is 123 if something could not be removed.`,
		Example:           "  cgrun gc --dry-run\n  cgrun gc --older-than 1d",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if olderThan.given {
				options.Before = time.Now().Add(-olderThan.value)
			}
			removals, failure := hostInventory(root).Collect(cmd.Context(), options)
			if failure != nil {
				return failure
			}
			if slices.ContainsFunc(removals, func(r inventory.Removal) bool { return r.Error != "" }) {
				failure = exitStatus(statusNotClean)
			}
			if asJSON {
				return cmp.Or(printJSON(os.Stdout, append([]inventory.Removal{}, removals...)), failure)
			}
			return cmp.Or(printLines(describeRemovals(removals, options.DryRun)...), failure)
		},
	}
	f := cmd.Flags()
	f.BoolVarP(&options.DryRun, "dry-run", "n", false, "say what would go, and change nothing")
	f.Var(&olderThan, "older-than", "use this age in place of the defaults, for runs, records, snapshots and scratch alike")
	f.StringVar(&root, "cgroup-parent", "", "search for runs only under this cgroup `DIR`")
	f.BoolVar(&asJSON, "json", false, "print an array of objects")
	return cmd
}

func describeRemovals(removals []inventory.Removal, dryRun bool) (lines []string) {
	stopped, removed := "stopped", "removed"
	if dryRun {
		stopped, removed = "would stop", "would remove"
	}
	records := 0
	for _, r := range removals {
		switch {
		case r.Error != "":
			lines = append(lines, fmt.Sprintf("could not remove %s %s: %s", r.Kind, r.Name, r.Error))
		case r.Kind == inventory.AbandonedRun:
			lines = append(lines, fmt.Sprintf("%s abandoned run %s", stopped, r.Name))
		case r.Kind == inventory.OldRecord:
			records++
		default:
			lines = append(lines, fmt.Sprintf("%s %s %s", removed, r.Kind, r.Name))
		}
		if r.Evidence != nil {
			lines = append(lines, describeEvidence(r.Evidence)[1:]...)
		}
	}
	if records == 1 {
		lines = append(lines, removed+" 1 record")
	} else if records > 1 {
		lines = append(lines, fmt.Sprintf("%s %d records", removed, records))
	}
	return lines
}
