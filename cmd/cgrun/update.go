package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/internal/config"
)

func newUpdateCommand() *cobra.Command {
	var given []config.Setting
	var asJSON bool
	cmd := naming(false, &cobra.Command{
		Use:   "update RUN",
		Short: "Change the ceilings, deadline or allowed hosts of a live run",
		Long: `Change a live run's limits, and read them back as at its start. The others stay
as they are. A ceiling of "max" is lifted.`,
		Example: "  cgrun update $id --memory 12G --timeout 3h --allow-host pypi.org",
		RunE: func(cmd *cobra.Command, names []string) error {
			update, warnings, err := config.BuildUpdate(config.Request{Settings: given})
			if err != nil {
				return err
			}
			run, err := connectTo(names)
			if err != nil {
				return err
			}
			updated, err := run.Update(cmd.Context(), update)
			warn(append(warnings, updated.Warnings...))
			if err != nil || !asJSON {
				return err
			}
			return printJSON(os.Stdout, updated)
		},
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the limits that are now in force")
	cmd.Flags().SortFlags = false
	for _, o := range config.UpdateOptions() {
		if cmd.Flags().Lookup(o.Name) == nil {
			declare(cmd.Flags(), o, &given)
		}
	}
	return cmd
}
