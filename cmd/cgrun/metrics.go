package main

import (
	"fmt"
	"os"
	"os/user"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/internal/config/textfile"
	"github.com/cgrun/cgrun/internal/inventory"
	"github.com/cgrun/cgrun/internal/inventory/metrics"
)

func newMetricsCommand() *cobra.Command {
	var output string
	cmd := &cobra.Command{
		Use:               "metrics",
		Short:             "Print Prometheus metrics, for node_exporter's textfile collector",
		Example:           "  cgrun metrics --output /var/lib/prometheus/node-exporter/cgrun.prom",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(*cobra.Command, []string) error {
			runs, err := hostInventory("").List(inventory.Include{Finished: true})
			if err != nil {
				return err
			}
			caller := strconv.Itoa(os.Geteuid())
			if account, err := user.LookupId(caller); err == nil {
				caller = account.Username
			}
			if output != "" {
				if err := textfile.Replace(output, []byte(metrics.Format(runs, caller)), 0o644); err != nil {
					return fmt.Errorf("--output: %w", err)
				}
				return nil
			}
			_, err = os.Stdout.WriteString(metrics.Format(runs, caller))
			return err
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "replace this `FILE` in one step, so that a collector never reads half")
	return cmd
}
