package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/inventory"
)

func newKillCommand() *cobra.Command {
	var signal string
	cmd := naming(true, &cobra.Command{
		Use:   "kill RUN...",
		Short: "Send a signal to every process of runs",
		Long: `Send a signal to every process of each run, but not to cgrun's own, which still
end the run and record the evidence. With KILL it returns once they are gone.`,
		RunE: func(cmd *cobra.Command, names []string) error {
			sig, err := units.ParseSignal(signal)
			if err != nil {
				return fmt.Errorf("--signal: %w", err)
			}
			return forEachRun(names, func(_ int, r inventory.Run) error { return r.Send(cmd.Context(), sig) })
		},
	})
	cmd.Flags().StringVarP(&signal, "signal", "s", "KILL", "the `SIGNAL`, by name or number")
	return cmd
}

func newFreezeCommand() *cobra.Command {
	return naming(true, &cobra.Command{
		Use:   "freeze RUN...",
		Short: "Suspend every process of runs",
		Long:  "Suspend every process of each run. Its timeouts keep running, and it can still\nbe stopped gracefully.",
		RunE: func(cmd *cobra.Command, names []string) error {
			return forEachRun(names, func(_ int, r inventory.Run) error { return r.Freeze(cmd.Context()) })
		},
	})
}

func newThawCommand() *cobra.Command {
	return naming(true, &cobra.Command{
		Use:   "thaw RUN...",
		Short: "Resume frozen runs",
		RunE: func(_ *cobra.Command, names []string) error {
			return forEachRun(names, func(_ int, r inventory.Run) error { return r.Thaw() })
		},
	})
}
