package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/internal/snapshot"
)

func newUndoCommand() *cobra.Command {
	var options snapshot.UndoOptions
	cmd := namingRunAndPaths(&cobra.Command{
		Use:   "undo RUN [PATH...]",
		Short: "Put back what a run with --snapshot changed",
		Long: `Put back every file that changed while a run with --snapshot lasted, whether the
run changed it or you did. If any of them has changed again since, change nothing.

What an undo replaces is saved first, and it prints an id by which it can itself
be undone. If it is interrupted, run it again.`,
		Example: "  cgrun undo --dry-run $id\n  cgrun undo $id\n  cgrun undo $id .env src",
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := withSnapshotProgress(cmd.Context())
			run, err := openSnapshots(ctx, args[0])
			if err != nil {
				return err
			}
			defer run.Close()
			options.Paths = args[1:]
			undone, err := run.Undo(ctx, options)
			if err != nil && undone.ID == "" {
				return explainUndoRefusal(run.ID(), undone, err)
			}
			return reportUndo(run, undone, options, err)
		},
	})
	cmd.Flags().BoolVarP(&options.DryRun, "dry-run", "n", false, "list what would change, and change nothing")
	cmd.Flags().BoolVar(&options.Force, "force", false, "overwrite later changes too, and accept a run that did not end cleanly")
	return cmd
}

func explainUndoRefusal(id string, undone snapshot.Undone, err error) error {
	switch {
	case errors.Is(err, snapshot.ErrConflicts):
		complainOfEach("changed since the run: ", undone.Conflicts)
		return errors.New("nothing was undone; name only the paths to put back, or add --force to overwrite the later changes too")
	case errors.Is(err, snapshot.ErrIncomplete):
		return fmt.Errorf(`cannot undo %s: %w; --force puts back all that has changed since it began, which "cgrun diff %[1]s" shows`, id, err)
	case errors.Is(err, snapshot.ErrNotClean):
		return fmt.Errorf("cannot undo %s: %w; make sure that they have ended, and add --force", id, err)
	}
	return fmt.Errorf("cannot undo %s: %w", id, err)
}

// reportUndo says what an undo did. err is what kept it from finishing, if anything did.
func reportUndo(run *snapshot.Run, undone snapshot.Undone, options snapshot.UndoOptions, err error) error {
	var lines []string
	switch counts := describeCounts(snapshot.Count(undone.Changes)); {
	case len(undone.Changes) == 0 && len(undone.Failures) == 0:
		lines = []string{"nothing to put back in " + run.Project()}
	case options.DryRun:
		lines = append(describeChanges(undone.Changes, options.Paths), "that is what an undo would do: "+counts)
	default:
		lines = []string{fmt.Sprintf("undid the changes that were made in %s while %s lasted, whoever made them", run.Project(), run.ID()), counts}
	}
	if undone.ID != "" {
		lines = append(lines, "to take this back: cgrun undo "+undone.ID)
	}
	printErr := printLines(lines...)
	if options.DryRun {
		complainOfEach("would overwrite the later change to ", undone.Conflicts)
	} else {
		complainOfEach("overwrote the later change to ", undone.Conflicts)
	}
	complainOfEach("not put back, because it was not recorded: ", undone.Unrecorded)
	if len(undone.Unrecorded) > 0 && undone.ID != "" {
		complain("if the run moved any of that, the undo has removed it from its new place; to get it back: cgrun undo " + undone.ID + " NEW-PATH")
	}
	var failures []string
	for _, failure := range undone.Failures {
		failures = append(failures, failure.Error())
	}
	complainOfEach("", failures)
	if err == nil && len(failures) > 0 {
		err = errors.New("the undo is not complete; remove the cause, and run it again")
	}
	return cmp.Or(err, printErr)
}

// complainOfEach gives a line to each of the first items.
func complainOfEach(lead string, items []string) {
	const most = 20
	for _, item := range items[:min(len(items), most)] {
		complain(lead + item)
	}
	if len(items) > most {
		complain(fmt.Sprintf("and %d more", len(items)-most))
	}
}
