package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/cmd/cgrun/internal/processors"
	"github.com/cgrun/cgrun/internal/config"
	"github.com/cgrun/cgrun/internal/text"
)

// The exit statuses that the command line chooses itself.
const (
	statusNotClean = 123
	statusLimit    = 124
	statusRefused  = 125
)

// exitStatus ends cgrun with this status and no further message.
type exitStatus int //nolint:errname // Zero is a status too, and no error.

func (s exitStatus) Error() string { return "exit status " + strconv.Itoa(int(s)) }

// execute runs one command line and returns its exit status.
func execute(args []string) int {
	err := dispatch(implyRun(args))
	if status, ok := errors.AsType[exitStatus](err); ok || err == nil {
		return int(status)
	}
	say(noticeWait, config.FieldNames().Rename(err.Error()))
	return statusRefused
}

// dispatch starts a well-formed run without building the command tree, which
// every launch would pay for. Help and bad flags are the tree's.
func dispatch(args []string) error {
	var l *launch
	switch args[0] {
	case "run":
		l = new(launch)
	case "open":
		l = newOpenLaunch()
	case "exec":
		l = &launch{verb: execVerb}
	case shellVerb:
		if !slices.Equal(args[1:], []string{"--help"}) {
			return standInForShell(args[1:])
		}
	}
	if l != nil && l.parse(args[1:]) {
		return l.run()
	}
	processors.UseAll()
	root := newRoot(args)
	root.SetArgs(args)
	return root.Execute()
}

// implyRun puts in the "run" that may be left out before a flag.
func implyRun(args []string) []string {
	if len(args) == 0 {
		return []string{"run"}
	}
	switch first := args[0]; {
	case first == cobra.ShellCompRequestCmd, first == cobra.ShellCompNoDescRequestCmd:
		if len(args) > 1 && strings.HasPrefix(args[1], "-") {
			return slices.Concat([]string{first, "run"}, args[1:])
		}
	case first == "-h", first == "--help", first == "--version":
	case strings.HasPrefix(first, "-"):
		return slices.Concat([]string{"run"}, args)
	}
	return args
}

// newRoot makes the command tree that is about to be given args.
func newRoot(args []string) *cobra.Command {
	root := &cobra.Command{
		Use:           "cgrun",
		Short:         "Run a command, and prove that it left nothing behind",
		Long:          runDescription,
		Example:       runExamples,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		Args:          cobra.ArbitraryArgs,
		RunE:          unknownCommand,
		// What follows an unknown subcommand is probably a command's own flags.
		FParseErrWhitelist:         cobra.FParseErrWhitelist{UnknownFlags: true},
		SuggestionsMinimumDistance: 1,
	}
	root.Flags().SetInterspersed(false)
	root.Flags().Bool("version", false, "print cgrun's version")
	run := newRunCommand(args)
	root.AddCommand(run, newOpenCommand(args), newExecCommand(args), newTimeoutCommand(), newShellCommand())
	root.AddCommand(newEventsCommand(), newUpdateCommand(), newServeCommand(), newProfileCommand())
	root.AddCommand(operationCommands()...)
	addCompletionCommand(root)
	root.SetHelpCommand(newHelpCommand())

	plainHelp := root.HelpFunc()
	root.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		switch {
		case cmd == root, cmd == run:
			_, _ = os.Stdout.WriteString(runHelp(cmd))
		case cmd.HasSubCommands():
			plainHelp(cmd, args)
		default:
			_, _ = os.Stdout.WriteString(verbHelp(cmd))
		}
	})
	return root
}

func unknownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return errors.New(`no command; see "cgrun --help"`)
	}
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("unknown subcommand %q; did you mean %q? To run a program, put -- before it", args[0], near[0])
	}
	return fmt.Errorf("unknown subcommand %q; to run a program: cgrun -- %s", args[0], text.Command(args))
}

// version is the module's, which the Go tool derives from the repository.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
