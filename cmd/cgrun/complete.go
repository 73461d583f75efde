package main

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cgrun/cgrun/internal/config"
	"github.com/cgrun/cgrun/internal/config/profile"
	"github.com/cgrun/cgrun/internal/inventory"
	"github.com/cgrun/cgrun/internal/text"
	"github.com/cgrun/cgrun/pkg/report"
)

// addCompletionCommand adds cobra's own, which for an unknown shell would print
// its help in place of a script, and succeed.
func addCompletionCommand(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	if cmd, _, err := root.Find([]string{"completion"}); err == nil {
		cmd.RunE = func(*cobra.Command, []string) error { return errors.New("completion needs a shell: bash, zsh or fish") }
	}
}

// completeWords offers these words, and no files.
func completeWords(words ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
}

func completeSignals() cobra.CompletionFunc {
	return completeWords("TERM", "INT", "HUP", "QUIT", "KILL", "USR1", "USR2")
}

// completeOption suggests values for a flag of run. Nil leaves it to the shell,
// which suggests files.
func completeOption(o *config.Option) cobra.CompletionFunc {
	switch {
	case o.Name == "profile":
		return completeProfiles
	case o.Arg == "SIGNAL":
		return completeSignals()
	case o.Words != nil, slices.Contains([]string{"DURATION", "SIZE", "N", "LIST"}, o.Arg):
		return completeWords(o.Words...)
	}
	return nil
}

// completeValues completes each flag of an operation by what its help calls
// the value.
func completeValues(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		complete := completeWords()
		switch value, _ := pflag.UnquoteUsage(flag); value {
		case "", "FILE", "DIR":
			return
		case "SIGNAL":
			complete = completeSignals()
		case "STATE":
			complete = completeWords(stateNames()...)
		default:
			if strings.Contains(value, "|") {
				complete = completeWords(strings.Split(value, "|")...)
			}
		}
		// It fails only for a flag that is missing or registered twice.
		_ = cmd.RegisterFlagCompletionFunc(flag.Name, complete)
	})
}

// completeRuns offers ids and unit names. The operations that take several act
// only on runs that have not finished.
func completeRuns(several bool) cobra.CompletionFunc {
	return func(_ *cobra.Command, named []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(named) > 0 && !several {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		var names []cobra.Completion
		for _, n := range (inventory.Inventory{History: report.DefaultHistory()}).Names(typed, !several) {
			if !slices.Contains(named, n.Name) {
				names = append(names, cobra.CompletionWithDesc(n.Name, fit(string(n.State)+": "+commandOf(n.Run), 60)))
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

func completeProfiles(_ *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	// One damaged profile does not hide the others.
	profiles, _ := profile.DefaultStore().List()
	var names []cobra.Completion
	for _, p := range profiles {
		if strings.HasPrefix(p.Name, typed) {
			names = append(names, cobra.CompletionWithDesc(text.Line(p.Name), text.Line(p.Description)))
		}
	}
	if len(names) == 0 {
		return []cobra.Completion{"toml"}, cobra.ShellCompDirectiveFilterFileExt
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
