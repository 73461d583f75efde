package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/internal/config/profile"
	"github.com/cgrun/cgrun/internal/text"
)

func newProfileCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "profile",
		Short: "List profiles, or show what one would apply",
		Long: `A profile is a TOML file whose keys are the long flags of "cgrun run".
/etc/cgrun/config.toml applies first, then ~/.config/cgrun/config.toml, then
each --profile, then the flags. A named profile is profiles/NAME.toml in either
directory, or is built in.`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return errors.New(`say "cgrun profile list" or "cgrun profile show NAME"`)
		},
	}
	cmd.AddCommand(&cobra.Command{
		Use:               "list",
		Short:             "List the profiles that have names",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(*cobra.Command, []string) error { return listProfiles() },
	}, &cobra.Command{
		Use:               "show [NAME|FILE]...",
		Short:             "Print the settings of profiles, on top of the configuration files'",
		Example:           "  cgrun profile show fixture\n  cgrun profile show ./ci.toml",
		ValidArgsFunction: completeProfiles,
		RunE:              func(_ *cobra.Command, names []string) error { return showProfiles(names) },
	})
	return cmd
}

func listProfiles() error {
	profiles, unreadable := profile.DefaultStore().List()
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(w, "NAME\tFROM\tDESCRIPTION")
	for _, p := range profiles {
		_, _ = fmt.Fprintf(w, "%s\t%s\t%s\n", text.Line(p.Name), text.Line(cmp.Or(p.File, "built-in")), text.Line(p.Description))
	}
	return cmp.Or(w.Flush(), unreadable)
}

func showProfiles(names []string) error {
	store := profile.DefaultStore()
	files, err := store.Defaults()
	if err != nil {
		return err
	}
	for _, name := range names {
		more, err := store.Load(name)
		if err != nil {
			return err
		}
		files = append(files, more...)
	}
	l := newLaunch()
	settings, err := l.read(files)
	if err := cmp.Or(err, l.apply(settings)); err != nil {
		return err
	}
	_, err = os.Stdout.WriteString(formatProfile(settings))
	return err
}

// formatProfile writes one profile that has the effect of all the settings.
func formatProfile(settings []setting) string {
	plain := merge(slices.DeleteFunc(slices.Clone(settings), func(s setting) bool { return s.terminal }))
	var terminal []setting
	for _, s := range settings {
		// A later file's plain value replaces an earlier one's for a terminal.
		if !s.option.repeat || s.empties {
			terminal = slices.DeleteFunc(terminal, func(t setting) bool { return t.option == s.option })
		}
		if s.terminal {
			terminal = append(terminal, s)
		}
	}
	if len(terminal) == 0 {
		return formatEntries(plain)
	}
	return formatEntries(plain) + "\n[terminal]\n" + formatEntries(merge(terminal))
}
