package main

import (
	"cmp"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/internal/doctor"
)

func newDoctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Try each feature of this host, and say how to get what is missing",
		Long: `Try each feature with a real run, under your configuration files, and give the
remedy for what is missing. The status is 1 if a plain run would be refused.`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			spec, invalid := configuredSpec()
			diagnosis := doctor.Examine(cmd.Context(), spec, invalid)
			var status error
			if !diagnosis.OK {
				status = exitStatus(1)
			}
			if asJSON {
				return cmp.Or(printJSON(os.Stdout, diagnosis), status)
			}
			var lines []string
			for _, c := range diagnosis.Checks {
				lines = append(lines, fmt.Sprintf("%-8s %-18s %s", c.Status, c.Name, c.Detail))
				if c.Remedy != "" {
					lines = append(lines, fmt.Sprintf("%27s remedy: %s", "", c.Remedy))
				}
			}
			return cmp.Or(printLines(lines...), status)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print an object")
	return cmd
}
