package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/text"
	"github.com/cgrun/cgrun/pkg/report"
)

func newEventsCommand() *cobra.Command {
	var follow, asJSON bool
	cmd := naming(false, &cobra.Command{
		Use:   "events RUN",
		Short: "Print what has happened in a live run",
		Long: `Print a live run's latest 1,024 events, one to a line: steps that started and
ended, denied connections, OOM kills, changes of limits, and the run's end.`,
		RunE: func(cmd *cobra.Command, names []string) error {
			run, err := connectTo(names)
			if failure, ok := errors.AsType[*report.Error](err); ok && failure.Code == report.CodeEnded && len(names) > 0 {
				return fmt.Errorf(`%s is no longer live, and events are not stored; see "cgrun inspect %[1]s"`, names[0])
			}
			if err != nil {
				return err
			}
			ctx, cancel := whileStdoutIsRead(cmd.Context())
			defer cancel()
			var unprinted error
			err = run.Events(ctx, follow, func(event report.Event) bool {
				unprinted = printEvent(event, asJSON)
				return unprinted == nil
			})
			if errors.Is(err, context.Canceled) {
				return exitStatus(128 + int(unix.SIGPIPE))
			}
			return cmp.Or(unprinted, err)
		},
	})
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing until the run ends")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print an object on each line")
	return cmd
}

func printEvent(e report.Event, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(os.Stdout).Encode(e)
	}
	return printLines(e.Time.Local().Format("15:04:05") + " " + describeEvent(e))
}

func describeEvent(e report.Event) string {
	end := strings.TrimSuffix(string(e.Outcome)+", the command "+ending(e.Status), ", the command ")
	if e.Outcome == report.Exited || e.Outcome == report.Signaled {
		end = ending(e.Status)
	}
	switch e.Kind {
	case report.StepStarted:
		return fmt.Sprintf("step %d started: %s", e.Step, text.Command(e.Command))
	case report.StepEnded:
		if e.Count > 0 {
			end += "; killed " + count(int(e.Count), "leftover ")
		}
		return fmt.Sprintf("step %d ended: %s; %s", e.Step, end, e.Verdict)
	case report.RunEnded:
		return fmt.Sprintf("the run ended: %s; %s", end, e.Verdict)
	case report.OOMKill:
		return "out of memory (OOM): the kernel killed " + count(int(e.Count), "")
	case report.LimitsChanged:
		return "the limits are now: " + describeLimits(e.Limits)
	case report.ConnectionDenied:
		denial := report.Denial{Host: e.Host, Count: int(e.Count), MissingRule: e.MissingRule}
		return fmt.Sprintf("denied %s; to allow, run: cgrun update %s %s", describeDenial(denial), e.Run, allowFlag(denial))
	case report.HostsChanged:
		return "the allowed hosts are now: " + cmp.Or(strings.Join(e.AllowedHosts, " "), "none")
	case report.EventsMissed:
		return fmt.Sprintf("%d earlier events are no longer kept", e.Count)
	}
	return string(e.Kind)
}

func describeLimits(l *report.Limits) string {
	if l == nil {
		return "none"
	}
	all := figure(", timeout ", l.TimeoutSeconds, exactSeconds) + figure(", memory ", l.MemoryBytes, units.RoughSize) +
		figure(", memory-high ", l.MemoryHighBytes, units.RoughSize) + figure(", swap ", l.SwapBytes, units.RoughSize) +
		figure(", cpus ", l.CPUs, func(n float64) string { return fmt.Sprintf("%g", n) }) +
		figure(", pids ", l.PIDs, func(n int64) string { return strconv.FormatInt(n, 10) })
	if l.CPUSet != "" {
		all += ", cpuset " + l.CPUSet
	}
	return cmp.Or(strings.TrimPrefix(all, ", "), "none")
}
