package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/internal/config"
	"github.com/cgrun/cgrun/internal/must"
)

var rewrite = flag.Bool("update", false, "write docs/flags.md afresh")

const referenceOpening = `# Flags and profile keys

<!-- Made from the source of --help by "go test ./cmd/cgrun -update". Do not edit. -->

This page lists what ` + "`cgrun help flags` and `cgrun VERB --help`" + ` print. [The command line](commands.md#values)
says how to write a duration, a size or a signal.

## Starting a command

These are the flags of ` + "`cgrun run` and `cgrun open`" + `. Those with a mark under "Step" are also flags of
[` + "`cgrun exec`" + `](steps.md), where they apply to the one step.

Each long flag without its dashes, except ` + "`dry-run`" + `, is also a key in a [profile](profiles.md). Most are settings of
[` + "`cgrun serve`" + `](serve.md) too. The last value of a flag wins, unless it is repeatable.
`

// topicPages names the page that explains each topic of "cgrun run".
var topicPages = map[string]string{
	"time":        "[The teardown](guarantee.md#the-teardown) shows where each wait comes. A limit of 0 is no limit, and a wait of 0 is no wait.",
	"ceilings":    "See [Limits](limits.md).",
	"streams":     "See [Input and output](streams.md) and [Terminals](terminals.md).",
	"process":     "See [The command's environment](environment.md), [Diff and undo](undo.md) and [Sidecars](sidecars.md).",
	"placement":   "See [Hosts](hosts.md).",
	"sandbox":     "See [The sandbox](sandbox.md), [The network](network.md) and [Secrets](secrets.md).",
	"result":      "See [The report](report.md) and [Detached runs](operations.md#start-a-run-in-the-background).",
	"systemd-run": "See [Coming from systemd-run](systemd-run.md).",
}

func TestTheManualsPageOfFlagsIsMadeFromTheHelp(t *testing.T) {
	const path = "../../docs/flags.md"
	want := referencePage(t)
	if *rewrite {
		must.Do(t, os.WriteFile(path, []byte(want), 0o600))
	}
	page, err := os.ReadFile(path)
	must.Do(t, err)
	if string(page) != want {
		t.Error(`docs/flags.md is out of date; run "go test ./cmd/cgrun -update"`)
	}
}

func referencePage(t *testing.T) string {
	var page strings.Builder
	page.WriteString(referenceOpening)
	for i, topic := range config.Topics() {
		see := topicPages[topicNames()[i]]
		if see == "" {
			t.Errorf("topicPages has no page for %q", topic.Title)
		}
		fmt.Fprintf(&page, "\n### %s\n\n%s\n\n| Flag | Step | Meaning |\n|---|---|---|\n", topic.Title, see)
		for _, o := range shown(topic.Options) {
			mark := " "
			if slices.ContainsFunc(config.StepOptions(), func(step *config.Option) bool { return step.Name == o.Name && step.Help != "" }) {
				mark = " ✓ "
			}
			fmt.Fprintf(&page, "| %s |%s| %s |\n", flagCell(o), mark, meaningCell(o))
		}
	}
	page.WriteString("\n## The other verbs\n")
	for _, verb := range newRoot(nil).Commands() {
		if verb.Name() != "run" && verb.Name() != "completion" {
			writeVerb(&page, verb)
		}
	}
	return page.String()
}

func writeVerb(page *strings.Builder, verb *cobra.Command) {
	if verb.HasSubCommands() {
		for _, sub := range verb.Commands() {
			writeVerb(page, sub)
		}
		return
	}
	fmt.Fprintf(page, "\n### `%s`\n\n%s: `%s`\n", verb.CommandPath(), verb.Short, verb.UseLine())
	header := "\n| Flag | Meaning |\n|---|---|\n"
	for _, topic := range flagTopics(verb) {
		for _, o := range shown(topic.Options) {
			listedAbove := verb.Name() == "exec" && slices.ContainsFunc(config.Options(), func(run *config.Option) bool { return run.Name == o.Name })
			if !listedAbove {
				fmt.Fprintf(page, "%s| %s | %s |\n", header, flagCell(o), meaningCell(o))
				header = ""
			}
		}
	}
}

func shown(options []config.Option) []config.Option {
	return slices.DeleteFunc(slices.Clone(options), func(o config.Option) bool { return o.Help == "" })
}

func flagCell(o config.Option) string { return "`" + strings.ReplaceAll(synopsis(o), "|", `\|`) + "`" }

func meaningCell(o config.Option) string {
	return strings.NewReplacer("|", `\|`, "*", `\*`, "<", `\<`, "$", `\$`).Replace(strings.Join(helpWords(o), " "))
}
