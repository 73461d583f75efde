package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/internal/config"
)

const shellVerb = "shell"

func newShellCommand() *cobra.Command {
	return &cobra.Command{
		Use:   shellVerb + " [SHELL'S ARGUMENTS | 'COMMAND LINE']",
		Short: "Stand in for a shell, and run it as a step of the caller's run",
		Long: `Run a shell as a step of the run that the caller is part of, with the caller's
variables, directory and descriptors. Its background jobs live on in the step.
cgrun does the same when it is started as cgrun-shell, which suits $SHELL.

One argument that does not begin with "-" is a command line, as after -c.

$CGRUN_SHELL names the shell (default: bash). $CGRUN_SHELL_FLAGS holds flags of
"cgrun exec", separated by spaces.`,
		Example:               `  CGRUN_SHELL_FLAGS='--memory 2G --timeout 10min' cgrun shell 'make test'`,
		DisableFlagsInUseLine: true,
		// The arguments are the shell's, so only a request for help gets this far.
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
}

// standInForShell carries out "cgrun shell".
func standInForShell(args []string) error {
	if len(args) == 1 && !strings.HasPrefix(args[0], "-") {
		args = []string{"-c", args[0]}
	}
	dir, err := os.Getwd()
	if err != nil {
		return fmt.Errorf("cannot find the working directory: %w", err)
	}
	l := &launch{verb: execVerb, asShell: true}
	flags := os.Getenv("CGRUN_SHELL_FLAGS")
	if !l.parse(append(strings.Fields(flags), "--")) || l.target != nil || len(l.command) > 0 {
		return fmt.Errorf(`CGRUN_SHELL_FLAGS: %q is not a list of the flags that "cgrun exec --help" shows`, flags)
	}
	l.implied = []config.Setting{{Key: "keep-leftovers", Value: "true"}, {Key: "working-directory", Value: dir}}
	l.command = slices.Insert(args, 0, cmp.Or(os.Getenv("CGRUN_SHELL"), "bash"))
	return l.run()
}
