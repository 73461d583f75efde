package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/internal/inventory"
	"github.com/cgrun/cgrun/internal/units"
)

func newStopCommand() *cobra.Command {
	var grace durationFlag
	var asJSON bool
	cmd := naming(true, &cobra.Command{
		Use:   "stop RUN...",
		Short: "Stop runs gracefully, and print the evidence",
		Long: `Stop runs as a timeout would: the stop signal, the grace, then KILL.

An abandoned or foreign scope is thawed and given its grace too, but only its
cgroup can show that it is empty. The status is 123 if anything may be left.`,
		RunE: func(cmd *cobra.Command, names []string) error {
			stopped := make([]*inventory.Evidence, len(names))
			failure := forEachRun(names, func(i int, r inventory.Run) (err error) {
				patience := r.Grace()
				if grace.given {
					patience = grace.value
				}
				if stopped[i], err = r.Stop(cmd.Context(), patience); errors.Is(err, inventory.ErrEnded) {
					complain(r.ID + " had already ended")
					return nil
				}
				return err
			})
			stopped = slices.DeleteFunc(stopped, func(e *inventory.Evidence) bool { return e == nil })
			if slices.ContainsFunc(stopped, func(e *inventory.Evidence) bool { return !e.Clean() }) {
				failure = exitStatus(statusNotClean)
			}
			if asJSON {
				return cmp.Or(printJSON(os.Stdout, stopped), failure)
			}
			var lines []string
			for _, e := range stopped {
				lines = append(lines, describeEvidence(e)...)
			}
			return cmp.Or(printLines(lines...), failure)
		},
	})
	cmd.Flags().Var(&grace, "grace", "most time between the stop signal and KILL (default: the run's own, or 5s)")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the evidence as an array of objects")
	return cmd
}

// describeEvidence gives a line that names the run, and indents the rest.
func describeEvidence(e *inventory.Evidence) []string {
	cgroup := namedLayer{"cgroup " + e.Cgroup.Unit, e.Cgroup.Layer}.String()
	var lines []string
	if e.Report != nil {
		if lines = summary(e.Report); !e.Clean() {
			lines = append(lines, "now: "+cgroup)
		}
	} else {
		lines = []string{e.ID + ": stopped"}
		if e.KilledTotal > 0 {
			lines = append(lines, "killed: "+processes(e.Killed, e.KilledTotal, "", 10))
		}
		lines = append(lines, cgroup+"; no evidence from groups or reaper")
	}
	if e.SurvivorsTotal > 0 {
		lines = append(lines, "left: "+processes(e.Survivors, e.SurvivorsTotal, "surviving ", 10))
	}
	for _, warning := range e.Warnings {
		lines = append(lines, "warning: "+warning)
	}
	for i := 1; i < len(lines); i++ {
		lines[i] = "  " + lines[i]
	}
	return lines
}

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
			return forEachRun(names, func(_ int, r inventory.Run) error {
				if sig != syscall.SIGKILL || r.State != inventory.Abandoned {
					return r.Send(cmd.Context(), sig)
				}
				// No supervisor will record the end and remove the scope.
				e, err := r.Stop(cmd.Context(), 0)
				if err == nil && !e.Clean() {
					err = fmt.Errorf("%s: its cgroup is %s", r.ID, e.Cgroup.State)
				}
				return err
			})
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
