package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/internal/config"
)

const runDescription = `Run a command so that, when cgrun returns, nothing the command started is left.
Three independent layers of evidence say so: its process groups, a subreaper and
its cgroup. Where cgrun cannot show it, it says so and fails.

Flags end at the command, and "run" may be left out before a flag or "--".
Durations are like 1.5, 90s, 2m30s or "1h 30min", and sizes like 512M or 1.5G.

Exit status:
  the command's, or 128+n  it ended or was stopped, and nothing is left
  122                      it succeeded, but left processes (--fail-on-leak)
  123                      cleanup is not clean; this overrides all others
  124                      cgrun ended it at a time or output limit
  125                      cgrun refused or failed
  126, 127                 the command could not be executed, or was not found`

const runExamples = `  # Leave nothing behind
  cgrun -- make test
  cgrun -v --timeout 10min --report run.json -- go test ./...

  # Limit the whole tree
  cgrun --memory 2G --cpus 1.5 --pids 500 -- npm run build
  cgrun --scope -p MemoryMax=50% -p CPUQuota=150% -- make

  # Get the result as data
  cgrun --json --capture 64K --idle-timeout 2min -- ./build.sh
  sudo cgrun --profile query --uid nobody -- /usr/libexec/helper status

  # Keep a server for just as long as its test
  cgrun --profile fixture --sidecar '["redis-server"]' -- pytest

  # Confine a coding agent
  cgrun --sandbox --allow-host api.example.com -- my-agent

  # Run in the background
  cgrun --detach --wait-all -- ./start-server.sh`

// runHelp is the help of run, and of cgrun itself, which adds the subcommands.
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
	}
	return b.String() + topicsHelp(config.Topics())
}

// verbHelp is the help of a verb whose flags are options of package config.
func verbHelp(cmd *cobra.Command, topics []config.Topic) string {
	return fmt.Sprintf("Usage: %s\n\n%s\n\nExamples:\n%s\n%s", cmd.UseLine(), cmd.Long, cmd.Example, topicsHelp(topics))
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
