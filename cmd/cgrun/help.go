package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cgrun/cgrun/internal/config"
)

const runDescription = `Run a command so that, when cgrun returns, nothing the command started is left.
Three independent layers of evidence say so: its process groups, a subreaper and
its cgroup. Where cgrun cannot show it, it says so and fails.

Flags end at the command, and "run" may be left out before a flag or "--".
Durations are like 1.5, 90s, 2m30s or "1h 30min", and sizes like 512M or 1.5G.

Exit status:
  the command's, or 128+n  it ended or was stopped, and nothing is left
  121                      a sidecar did not get ready, or a required one ended
  122                      it succeeded, but left processes (--fail-on-leak)
  123                      cleanup is not clean; this overrides all others
  124                      cgrun ended it at a time or output limit
  125                      cgrun refused or failed
  126, 127                 the command could not be executed, or was not found`

const runExamples = `  cgrun -- make test
  cgrun --timeout 10min --memory 2G --report run.json -- go test ./...
  cgrun --sidecar db=redis-server --sidecar db.ready-port=6379 -- pytest
  cgrun --sandbox --toolchains --allow-host @npm -- npm ci
  cgrun --profile claude -- claude`

// commonFlags are the ones that "cgrun run --help" shows.
const commonFlags = "timeout memory cpus pids fail-on-leak setenv sidecar sandbox rw allow-host snapshot unit detach report verbose profile"

// runHelp is the help of run, and of cgrun itself, which has the subcommands in place of flags.
func runHelp(cmd *cobra.Command) string {
	var b strings.Builder
	b.WriteString("Usage: cgrun [run] [flags] [--] COMMAND [ARG...]\n")
	if cmd.HasSubCommands() {
		b.WriteString("       cgrun SUBCOMMAND [--help]\n       cgrun --version\n")
	}
	fmt.Fprintf(&b, "\n%s\n\nExamples:\n%s\n", cmd.Long, cmd.Example)
	if cmd.HasSubCommands() {
		b.WriteString("\nSubcommands:\n")
		for _, sub := range cmd.Commands() {
			if sub.IsAvailableCommand() {
				fmt.Fprintf(&b, "  %-12s%s\n", sub.Name(), sub.Short)
			}
		}
		b.WriteString("\n\"cgrun run --help\" shows the common flags.")
	} else {
		b.WriteString(topicsHelp([]config.Topic{commonTopic()}))
	}
	fmt.Fprintf(&b, "\n\"cgrun help flags\" shows every flag, and \"cgrun help TOPIC\" those of one topic:\n  %s\n", strings.Join(topicNames(), " "))
	return b.String()
}

func commonTopic() config.Topic {
	common := config.Topic{Title: "Common flags"}
	all := config.Options()
	for name := range strings.FieldsSeq(commonFlags) {
		common.Options = append(common.Options, *all[slices.IndexFunc(all, func(o *config.Option) bool { return o.Name == name })])
	}
	return common
}

// topicNames has a word for each of config.Topics.
func topicNames() (names []string) {
	for _, t := range config.Topics() {
		name := strings.ToLower(t.Title)
		if strings.Contains(name, "systemd-run") {
			name = "systemd-run"
		}
		names = append(names, name)
	}
	return names
}

// newHelpCommand takes the place of cobra's, which knows only subcommands.
func newHelpCommand() *cobra.Command {
	return &cobra.Command{
		Use:       "help [SUBCOMMAND | TOPIC | flags]",
		Short:     "Show the help of a subcommand, or the flags of a topic",
		ValidArgs: append(topicNames(), "flags"),
		RunE: func(cmd *cobra.Command, args []string) error {
			topics, wanted := config.Topics(), strings.Join(args, " ")
			if i := slices.Index(topicNames(), wanted); i >= 0 {
				topics = topics[i : i+1]
			} else if wanted != "flags" {
				sub, rest, err := cmd.Root().Find(args)
				if err != nil || len(rest) > 0 {
					return fmt.Errorf(`there is no help on %q; see "cgrun --help"`, wanted)
				}
				sub.InitDefaultHelpFlag()
				return sub.Help()
			}
			_, err := os.Stdout.WriteString(strings.TrimPrefix(topicsHelp(topics), "\n"))
			return err
		},
	}
}

// verbHelp is the help of a verb that has no subcommands.
func verbHelp(cmd *cobra.Command) string {
	help := fmt.Sprintf("Usage: %s\n\n%s\n", cmd.UseLine(), cmp.Or(cmd.Long, cmd.Short+"."))
	if cmd.Example != "" {
		help += "\nExamples:\n" + cmd.Example + "\n"
	}
	topics := flagTopics(cmd)
	if len(topics) == 1 {
		topics[0].Options = append(topics[0].Options, config.Option{Name: "help", Short: "h", Help: "print this help"})
	}
	return help + topicsHelp(topics)
}

// flagTopics describes the flags of a command. The help, the man pages and the manual's
// page of flags are all made from it.
func flagTopics(cmd *cobra.Command) []config.Topic {
	switch cmd.Name() {
	case "run":
		return config.Topics()
	case "open":
		return nil // Its description refers to those of run.
	case "exec":
		return config.StepTopics()
	}
	flags := config.Topic{Title: "Flags"}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden && flag.Name != "help" {
			flags.Options = append(flags.Options, describeFlag(flag))
		}
	})
	return []config.Topic{flags}
}

func describeFlag(flag *pflag.Flag) config.Option {
	if r, ok := flag.Value.(recorder); ok {
		return *r.option
	}
	o := config.Option{Name: flag.Name, Short: flag.Shorthand, Repeat: flag.DefValue == "[]"}
	if o.Arg, o.Help = pflag.UnquoteUsage(flag); o.Arg != "" && !slices.Contains([]string{"[]", "0", "-1"}, flag.DefValue) {
		o.Default = flag.DefValue
	}
	return o
}

func topicsHelp(topics []config.Topic) string {
	var b strings.Builder
	for _, t := range topics {
		title := "\n" + t.Title + ":\n"
		for _, o := range t.Options {
			if o.Help != "" {
				b.WriteString(title + helpEntry(o))
				title = ""
			}
		}
	}
	return b.String()
}

// helpEntry is a flag and, wrapped beside it, its help.
func helpEntry(o config.Option) string {
	const indent, width = 30, 80
	line := "      " + synopsis(o)
	if o.Short != "" {
		line = "  " + synopsis(o)
	}
	var done string
	for i, word := range helpWords(o) {
		if i == 0 && len(line) >= indent || len(line)+1+len(word) > width {
			done, line = done+line+"\n", ""
		}
		line = fmt.Sprintf("%-*s %s", indent, line, word)
	}
	return done + line + "\n"
}

func synopsis(o config.Option) string {
	flag := strings.TrimSpace("--" + o.Name + " " + o.Arg)
	if o.Short != "" {
		return "-" + o.Short + ", " + flag
	}
	return flag
}

// helpWords is the help, split where a line may break.
func helpWords(o config.Option) []string {
	words := strings.Fields(o.Help)
	if o.Default != "" {
		words = append(words, "(default: "+o.Default+")")
	}
	if o.Repeat {
		words = append(words, "(repeatable)")
	}
	return words
}
