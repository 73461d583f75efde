package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/cgrun/cgrun/internal/inventory"
	"github.com/cgrun/cgrun/internal/snapshot"
	"github.com/cgrun/cgrun/internal/state/layout"
	"github.com/cgrun/cgrun/internal/state/snapstore"
)

func newDiffCommand() *cobra.Command {
	var stat, asJSON bool
	cmd := namingRunAndPaths(&cobra.Command{
		Use:   "diff RUN [PATH...]",
		Short: "Show what a run with --snapshot changed",
		Long: `Show what changed in the working directory while a run with --snapshot lasted,
as a patch that "git apply" takes. For a live run, show what has changed so far.`,
		Example: "  cgrun diff $id\n  cgrun diff $id --stat src",
		RunE: func(cmd *cobra.Command, args []string) error {
			if stat && asJSON {
				return errors.New("--stat and --json are two forms of the same list; choose one")
			}
			ctx := withSnapshotProgress(cmd.Context())
			run, err := openSnapshots(ctx, args[0])
			if err != nil {
				return err
			}
			defer run.Close()
			changes, err := run.Changes(ctx, args[1:])
			if err != nil {
				return err
			}
			if !run.Complete() {
				complain(run.ID() + " has no second snapshot, so this compares the first with the files as they are now")
			}
			switch {
			case asJSON:
				return printChangesAsJSON(changes)
			case stat:
				return printLines(append(describeChanges(changes, args[1:]), describeCounts(snapshot.Count(changes)))...)
			}
			return printPatch(run, changes)
		},
	})
	cmd.Flags().BoolVar(&stat, "stat", false, "list the paths, with a total")
	cmd.Flags().BoolVar(&asJSON, "json", false, "list every path, as an array of objects")
	return cmd
}

// namingRunAndPaths completes a command whose arguments are a run and then any paths.
func namingRunAndPaths(cmd *cobra.Command) *cobra.Command {
	naming(true, cmd)
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		return completeRuns(false)(cmd, args, prefix)
	}
	return cmd
}

// openSnapshots finds the snapshots of the run that name means. The store knows some ids that
// the history does not: those of undos, and of runs that kept no record.
func openSnapshots(ctx context.Context, name string) (*snapshot.Run, error) {
	run, err := snapshot.Open(ctx, layout.OwnSnapshots(), name)
	if !errors.Is(err, fs.ErrNotExist) {
		return run, err
	}
	r, err := findRun(name)
	switch {
	case err != nil:
		return nil, err
	case strings.Contains(r.ID, "/"):
		return nil, fmt.Errorf("%s is a step, and only a whole run has snapshots", r.ID)
	case r.UID != os.Geteuid():
		return nil, fmt.Errorf("%s is a run of %s, and only that user has its snapshots", r.ID, r.User)
	}
	if run, err = snapshot.Open(ctx, layout.OwnSnapshots(), r.ID); !errors.Is(err, fs.ErrNotExist) {
		return run, err
	}
	if r.State == inventory.Finished {
		return nil, fmt.Errorf("%s has no snapshots: it ran without --snapshot, or they have been pruned", r.ID)
	}
	return nil, fmt.Errorf("%s has no snapshots: it runs without --snapshot", r.ID)
}

func printPatch(run *snapshot.Run, changes []snapshot.Change) error {
	if err := run.WritePatch(os.Stdout, changes, term.IsTerminal(int(os.Stdout.Fd()))); err != nil {
		return err
	}
	omitted := slices.DeleteFunc(changes, func(c snapshot.Change) bool { return c.InPatch() || c.InGit() })
	if len(omitted) > 0 {
		var paths []string
		for _, c := range omitted {
			paths = append(paths, c.Path)
		}
		complain("a patch cannot show the change to " + firstFew(paths, len(paths)) + "; --stat does")
	}
	return nil
}

// describeChanges gives a line to each change. Those in .git get one only if paths were named.
func describeChanges(changes []snapshot.Change, named []string) (lines []string) {
	for _, c := range changes {
		if c.InGit() && len(named) == 0 {
			continue
		}
		line := fmt.Sprintf("%-9s %s", c.Kind(), c.Path)
		if cmp.Or(c.After.Type(), c.Before.Type()) == unix.S_IFDIR {
			line += "/"
		}
		switch before, after := c.Before, c.After; {
		case c.LeftOut():
			line += " (not recorded)"
		case after.Type() == unix.S_IFLNK:
			line += " (link to " + after.Target + ")"
		case c.Kind() != "modified":
		case before.Type() != after.Type():
			line += fmt.Sprintf(" (%s to %s)", typeName(before), typeName(after))
		case before.Mode != after.Mode:
			line += fmt.Sprintf(" (mode %03o to %03o)", before.Permissions(), after.Permissions())
		case before.UID != after.UID || before.GID != after.GID:
			line += fmt.Sprintf(" (owner %d:%d to %d:%d)", before.UID, before.GID, after.UID, after.GID)
		}
		lines = append(lines, line)
	}
	return lines
}

func typeName(e snapstore.Entry) string {
	names := map[uint32]string{unix.S_IFREG: "file", unix.S_IFDIR: "directory", unix.S_IFLNK: "symlink", unix.S_IFIFO: "fifo", unix.S_IFSOCK: "socket"}
	return cmp.Or(names[e.Type()], "device")
}

// changedPath is an element of what "diff --json" prints.
type changedPath struct {
	Path string `json:"path"`
	// PathBytes is set where Path has lost bytes that are not UTF-8.
	PathBytes []byte     `json:"path_base64,omitempty"`
	Kind      string     `json:"kind"`
	Before    *pathState `json:"before,omitempty"`
	After     *pathState `json:"after,omitempty"`
}

// pathState is what a path was in one snapshot.
type pathState struct {
	Type    string `json:"type"`
	LeftOut bool   `json:"left_out,omitempty"`
	Mode    string `json:"mode,omitempty"`
	Bytes   *int64 `json:"bytes,omitempty"`
	Target  string `json:"target,omitempty"`
}

func printChangesAsJSON(changes []snapshot.Change) error {
	paths := make([]changedPath, len(changes))
	for i, c := range changes {
		paths[i] = changedPath{Path: c.Path, Kind: c.Kind(), Before: stateOf(c.Before), After: stateOf(c.After)}
		if !utf8.ValidString(c.Path) {
			paths[i].PathBytes = []byte(c.Path)
		}
	}
	return printJSON(os.Stdout, paths)
}

func stateOf(e snapstore.Entry) *pathState {
	if !e.Exists() {
		return nil
	}
	state := &pathState{Type: typeName(e), LeftOut: e.LeftOut, Target: e.Target}
	if !e.LeftOut {
		state.Mode = fmt.Sprintf("%04o", e.Permissions())
	}
	if e.IsFile() {
		state.Bytes = new(e.Size)
	}
	return state
}
