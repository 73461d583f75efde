package main

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cgrun/cgrun/cmd/cgrun/internal/processors"
	"github.com/cgrun/cgrun/internal/config"
	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/jobctl"
	"github.com/cgrun/cgrun/pkg/report"
)

// timeoutLine is one use of "cgrun timeout", which takes the command line of GNU timeout.
type timeoutLine struct {
	signal, killAfter       string
	preserveStatus, verbose bool
	allowMissing            []string

	// grace is killAfter as a duration, or 0 if the line asks for no KILL.
	grace time.Duration
}

func newTimeoutCommand() *cobra.Command {
	t := new(timeoutLine)
	cmd := &cobra.Command{
		Use:   "timeout [flags] DURATION COMMAND [ARG...]",
		Short: "Run a command with the options and statuses of GNU timeout",
		Long: `Run a command as GNU timeout does, and leave nothing behind. DURATION is a number
with s, m, h or d after it, or seconds without. 0 is no timeout.

The signal goes to every process that the command started. KILL always follows
it, after 5s if there is no --kill-after.

The status is 124 after a timeout, or 137 if it took the KILL that you asked for.
It is 123 if anything may be left.`,
		Example:               "  cgrun timeout -k 5 30s make test",
		DisableFlagsInUseLine: true,
		RunE:                  func(_ *cobra.Command, args []string) error { return t.run(args) },
	}
	f := cmd.Flags()
	f.SetInterspersed(false)
	f.StringVarP(&t.signal, "signal", "s", "TERM", "the `SIGNAL` to send at the timeout")
	f.StringVarP(&t.killAfter, "kill-after", "k", "0", "send KILL this `DURATION` after that signal")
	f.BoolVarP(&t.preserveStatus, "preserve-status", "p", false, "exit with the command's status, even after a timeout")
	f.BoolVarP(&t.verbose, "verbose", "v", false, "say so if the command timed out")
	f.BoolP("foreground", "f", false, "has no effect: the command can always read the terminal")
	f.StringArrayVar(&t.allowMissing, "allow-missing", nil, "run even if the host lacks this `LAYER` of evidence")
	f.SetNormalizeFunc(expandAbbreviation)
	return cmd
}

// expandAbbreviation lets the start of a long option stand for it, as GNU programs do.
func expandAbbreviation(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	for _, whole := range []string{"signal", "kill-after", "preserve-status", "verbose", "foreground"} {
		if strings.HasPrefix(whole, name) {
			return pflag.NormalizedName(whole)
		}
	}
	return pflag.NormalizedName(name)
}

func (t *timeoutLine) run(args []string) error {
	// GNU timeout would look for a program called "--".
	if len(args) > 1 && args[1] == "--" {
		args = append(args[:1:1], args[2:]...)
	}
	if len(args) < 2 {
		return errors.New(`timeout needs a duration and a command; see "cgrun timeout --help"`)
	}
	limit, err := parseTimeoutDuration(args[0])
	if err != nil {
		return err
	}
	if t.grace, err = parseTimeoutDuration(t.killAfter); err != nil {
		return fmt.Errorf("-k/--kill-after: %w", err)
	}
	l := &launch{command: args[1:], given: []config.Setting{
		{Key: "timeout", Value: units.FormatDuration(limit)}, {Key: "signal", Value: t.signal}, {Key: "quiet", Value: "true"},
	}}
	if t.grace > 0 {
		l.given = append(l.given, config.Setting{Key: "grace", Value: units.FormatDuration(t.grace)})
	}
	for _, layer := range t.allowMissing {
		l.given = append(l.given, config.Setting{Key: "allow-missing", Value: layer})
	}
	processors.UseOne()
	if err = l.run(); l.finished == nil {
		return err
	}
	return t.finish(l.finished, l.Spec.StopSignal, err)
}

// parseTimeoutDuration reads GNU's spelling, which is any floating-point number and one letter.
func parseTimeoutDuration(text string) (time.Duration, error) {
	number, scale := strings.TrimLeft(text, " \t\n"), 1.0
	for suffix, seconds := range map[string]float64{"s": 1, "m": 60, "h": 60 * 60, "d": 24 * 60 * 60} {
		if strings.HasSuffix(text, suffix) {
			number, scale = strings.TrimSuffix(number, suffix), seconds
		}
	}
	n, err := strconv.ParseFloat(number, 64)
	if err != nil && !errors.Is(err, strconv.ErrRange) || n < 0 || math.IsNaN(n) {
		return 0, fmt.Errorf("%q is not a duration such as 10, 0.5s, 5m, 2h or 1d", text)
	}
	if n == 0 {
		return 0, nil
	}
	return max(units.Seconds(n*scale), time.Nanosecond), nil
}

// finish ends as GNU timeout would have. ownStatus is how "cgrun run" would end.
func (t *timeoutLine) finish(r *report.Report, stopSignal syscall.Signal, ownStatus error) error {
	timedOut, killed := r.Outcome == report.Timeout, r.Signal == "SIGKILL"
	askedToKill := t.grace > 0 || stopSignal == syscall.SIGKILL
	// What GNU timeout would not have done is said even without --verbose.
	var lines []string
	if timedOut && (t.verbose || killed && !askedToKill) {
		lines = append(lines, "timed out"+figure(" after ", r.Limits.TimeoutSeconds, exactSeconds)+"; the command "+ending(r.Status))
	}
	if c := r.Cleanup; c != nil && c.KilledTotal > 0 && (t.verbose || !timedOut) {
		lines = append(lines, "killed "+processes(c.Killed, c.KilledTotal, "leftover ", 3))
	}
	say(noticeWait, lines...)

	const signalBase = 128
	sig, notSignaled := units.ParseSignal(r.Signal)
	switch {
	case r.ExitStatus() == statusNotClean:
	case timedOut && (t.preserveStatus || killed && askedToKill):
		asIfExited := *r
		asIfExited.Outcome = report.Exited
		return exitStatus(asIfExited.ExitStatus())
	case notSignaled == nil && r.ExitStatus() == signalBase+int(sig):
		jobctl.DieOf(sig)
	}
	return ownStatus
}
