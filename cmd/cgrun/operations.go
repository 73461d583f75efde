package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/inventory"
	"github.com/cgrun/cgrun/internal/text"
	"github.com/cgrun/cgrun/pkg/report"
)

func operationCommands() []*cobra.Command {
	commands := []*cobra.Command{
		newListCommand(), newTopCommand(), newInspectCommand(), newStopCommand(), newKillCommand(), newFreezeCommand(), newThawCommand(),
		newDiffCommand(), newUndoCommand(), newGCCommand(), newWaitCommand(), newLogsCommand(), newDoctorCommand(), newMetricsCommand(),
	}
	for _, cmd := range commands {
		completeValues(cmd)
	}
	return commands
}

// hostInventory searches under a cgroup directory, or everywhere.
func hostInventory(root string) inventory.Inventory {
	return inventory.Inventory{Root: root, History: report.DefaultHistory(), Warn: func(err error) { complain("warning: " + err.Error()) }}
}

func findRun(name string) (inventory.Run, error) {
	r, err := hostInventory("").Find(name)
	return r, withListHint(err)
}

// withListHint says where to look, if err is that a name means no run.
func withListHint(err error) error {
	if number, ok := errors.AsType[inventory.NumberError](err); ok {
		return fmt.Errorf(`%w; see "cgrun list --all --foreign", or "cgrun inspect --pid %s"`, err, string(number))
	}
	if errors.Is(err, inventory.ErrNoMatch) {
		return fmt.Errorf(`%w; see "cgrun list --all --foreign"`, err)
	}
	return err
}

func complain(line string) { fmt.Fprintln(os.Stderr, "cgrun: "+text.Line(line)) }

// printLines prints lines that may hold other people's text.
func printLines(lines ...string) error {
	var b strings.Builder
	for _, line := range lines {
		b.WriteString(text.Line(line) + "\n")
	}
	_, err := os.Stdout.WriteString(b.String())
	return err
}

// naming completes a command whose arguments name runs: one, or any number.
func naming(several bool, cmd *cobra.Command) *cobra.Command {
	cmd.Args = func(cmd *cobra.Command, names []string) error {
		if len(names) == 0 {
			return fmt.Errorf(`%s needs a run: an id, a unit name, or the start of an id; see "cgrun list --all"`, cmd.Name())
		}
		if len(names) > 1 && !several {
			return fmt.Errorf("%s takes one run, but got %d", cmd.Name(), len(names))
		}
		return nil
	}
	cmd.ValidArgsFunction = completeRuns(several)
	return cmd
}

// orFlag lets a flag say which runs are meant, in place of the arguments of a command from naming.
func orFlag(flag string, cmd *cobra.Command) *cobra.Command {
	checkNames := cmd.Args
	cmd.Args = func(cmd *cobra.Command, names []string) error {
		switch {
		case !cmd.Flags().Changed(flag):
			return checkNames(cmd, names)
		case len(names) > 0:
			return fmt.Errorf("%s takes either a run or --%s, but got both", cmd.Name(), flag)
		}
		return nil
	}
	return cmd
}

// forEachRun acts on all the named runs at once, so that their waits overlap.
// One failure does not spare the others; each gets a line, and the status 125.
func forEachRun(names []string, act func(i int, r inventory.Run) error) error {
	return reportFailures(hostInventory("").ForEach(names, act))
}

func reportFailures(failures []error) error {
	if errors.Join(failures...) == nil {
		return nil
	}
	for _, err := range failures {
		if err != nil {
			complain(withListHint(err).Error())
		}
	}
	return exitStatus(statusRefused)
}

// durationFlag is a duration in cgrun's own spelling, which may be absent.
type durationFlag struct {
	value time.Duration
	given bool
}

func (f *durationFlag) Set(s string) (err error) {
	f.value, err = units.ParseDuration(s)
	f.given = true
	if warning := units.DurationWarning(s); warning != "" {
		complain("warning: " + warning)
	}
	return err
}

func (f *durationFlag) String() string {
	if !f.given {
		return ""
	}
	return units.FormatDuration(f.value)
}

func (f *durationFlag) Type() string { return "DURATION" }

// countFlag is a number from 0 up. Its variable starts negative, which means that it is absent.
type countFlag struct{ into *int }

func (f countFlag) Set(s string) (err error) {
	if *f.into, err = strconv.Atoi(s); err != nil || *f.into < 0 {
		return errors.New("it is not a whole number from 0 up")
	}
	return nil
}

func (f countFlag) String() string {
	if *f.into < 0 {
		return ""
	}
	return strconv.Itoa(*f.into)
}

func (f countFlag) Type() string { return "N" }
