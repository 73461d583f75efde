package main

import (
	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/internal/config"
)

func newOpenCommand(commandLine []string) *cobra.Command {
	return newOpenLaunch().newCommand(commandLine, &cobra.Command{
		Use:   "open [flags]",
		Short: "Start a run for steps, and print its id",
		Long: `Start a run that has no command of its own, print its id and return. "cgrun exec"
then starts steps in it. The flags are those of "cgrun run".

The run lasts until "cgrun stop", its --timeout, or --idle-timeout with no step
alive. --oom defaults to continue, so that reaching the run's memory ceiling ends
one step and not all.`,
		Example: `  id=$(cgrun open --sandbox --memory 8G)
  cgrun exec $id --timeout 60 -- go test ./...
  cgrun stop $id`,
	})
}

func newOpenLaunch() *launch {
	return &launch{verb: openVerb, implied: []config.Setting{{Key: "detach", Value: "true"}}}
}
