package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/internal/config"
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
	caller, err := thisProcess()
	if err != nil {
		return err
	}
	shown, err := config.Show(names, profile.DefaultStore(), caller)
	if err != nil {
		return err
	}
	for _, warning := range shown.Warnings {
		complain("warning: " + warning)
	}
	_, err = os.Stdout.WriteString(shown.Text)
	return err
}
