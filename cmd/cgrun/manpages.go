//go:build manpages

package main

import (
	"cmp"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"github.com/cgrun/cgrun/internal/config"
)

// main writes the manual pages, which keeps their generator out of cgrun:
//
//	go run -tags manpages ./cmd/cgrun DIRECTORY
//
// SOURCE_DATE_EPOCH sets their date.
func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: go run -tags manpages ./cmd/cgrun DIRECTORY")
	}
	root := newRoot(nil)
	root.DisableAutoGenTag = true
	addManual(root)
	header := &doc.GenManHeader{Section: "1", Source: "cgrun " + version(), Manual: "cgrun manual"}
	if err := doc.GenManTree(root, header, os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

// addManual moves the flags of cmd and its subcommands into their descriptions.
// The generator would list them without their values' names.
func addManual(cmd *cobra.Command) {
	switch {
	case !cmd.HasParent():
		cmd.Use, cmd.DisableFlagsInUseLine = "cgrun [run] [flags] [--] COMMAND [ARG...]", true
		cmd.Long = runManual() + "\n### In place of a command\n" + topicsManual(flagTopics(cmd))
	case cmd.Name() == "run":
		cmd.Long = runManual()
	case cmd.Name() == "open":
	case cmd.Flags().HasFlags():
		cmd.Long = cmp.Or(cmd.Long, cmd.Short+".") + "\n\n# FLAGS\n" + topicsManual(flagTopics(cmd))
	}
	cmd.ResetFlags()
	for _, sub := range cmd.Commands() {
		addManual(sub)
	}
}

// runManual is the help of run, as Markdown.
func runManual() string {
	var b strings.Builder
	prose, statuses, _ := strings.Cut(runDescription, "Exit status:\n")
	fmt.Fprintf(&b, "%s# EXIT STATUS\n\n```\n%s\n```\n\n# FLAGS\n", prose, statuses)
	return b.String() + topicsManual(config.Topics())
}

func topicsManual(topics []config.Topic) string {
	var b strings.Builder
	for _, t := range topics {
		var title string
		if len(topics) > 1 {
			title = "\n### " + t.Title + "\n"
		}
		for _, o := range t.Options {
			if o.Help != "" {
				b.WriteString(title + manualEntry(o))
				title = ""
			}
		}
	}
	return b.String()
}

func manualEntry(o config.Option) string {
	escape := strings.NewReplacer("*", `\*`, "_", `\_`, "[", `\[`, "~", `\~`)
	return fmt.Sprintf("\n`%s`\n: %s\n", synopsis(o), escape.Replace(strings.Join(helpWords(o), " ")))
}
