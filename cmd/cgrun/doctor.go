package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/internal/config/profile"
	"github.com/cgrun/cgrun/internal/doctor"
)

func newDoctorCommand() *cobra.Command {
	var asJSON, fix bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Try each feature of this host, and say how to get what is missing",
		Long: `Try each feature with a real run, under your configuration files, and print the
commands that mend what is missing. The status is 1 if a plain run would be
refused.

On a kernel before Linux 6.9, --fix adds "groups" to allow-missing in your
configuration file, or for root in /etc/cgrun/config.toml. It changes nothing
else.`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			spec, configErr := configuredSpec()
			var repair *doctor.Repair
			if fix {
				if configErr != nil {
					return fmt.Errorf("--fix changed nothing: %w", configErr)
				}
				if repair, err = doctor.Fix(profile.DefaultStore(), spec.AllowMissing); err != nil {
					return err
				}
				spec, configErr = configuredSpec()
			}
			diagnosis := doctor.Examine(cmd.Context(), spec, configErr)
			diagnosis.Fix = repair
			var status error
			if !diagnosis.OK {
				status = exitStatus(1)
			}
			if asJSON {
				return cmp.Or(printJSON(os.Stdout, diagnosis), status)
			}
			return cmp.Or(printLines(describeDiagnosis(diagnosis)...), status)
		},
	}
	cmd.Flags().BoolVar(&fix, "fix", false, "on a kernel before 6.9, waive the groups layer in the configuration file")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print an object")
	return cmd
}

// describeDiagnosis puts each command on a line of its own, so that it can be copied.
func describeDiagnosis(d doctor.Diagnosis) (lines []string) {
	for i, c := range d.Checks {
		lines = append(lines, fmt.Sprintf("%-8s %-18s %s", c.Status, c.Name, c.Detail))
		if c.Remedy != "" {
			lines = append(lines, fmt.Sprintf("%27s remedy: %s", "", c.Remedy))
		}
		// Several checks can have one remedy, whose commands need running only once.
		shown := slices.ContainsFunc(d.Checks[:i], func(earlier doctor.Check) bool { return slices.Equal(earlier.Commands, c.Commands) })
		if len(c.Commands) > 0 && c.Commands[0] != c.Remedy && !shown {
			lines = append(lines, fmt.Sprintf("%27s run:", ""))
			for _, command := range c.Commands {
				lines = append(lines, "    "+command)
			}
		}
	}
	if d.Fix != nil {
		lines = append(lines, "", "--fix: "+d.Fix.Detail)
	}
	return lines
}
