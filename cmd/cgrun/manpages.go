//go:build manpages

package main

import (
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/spf13/cobra/doc"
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
	root.InitDefaultCompletionCmd()
	root.DisableAutoGenTag = true
	run, _, err := root.Find([]string{"run"})
	if err != nil {
		log.Fatal(err)
	}
	// The generator would list the flags by name, without their values' names.
	run.ResetFlags()
	run.Long = runManual()
	root.Long = run.Long
	header := &doc.GenManHeader{Section: "1", Source: "cgrun " + version(), Manual: "cgrun manual"}
	if err := doc.GenManTree(root, header, os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

// runManual is the help of run, as Markdown.
func runManual() string {
	var b strings.Builder
	prose, statuses, _ := strings.Cut(runDescription, "Exit status:\n")
	fmt.Fprintf(&b, "%s# EXIT STATUS\n\n```\n%s\n```\n\n# FLAGS\n", prose, statuses)
	escape := strings.NewReplacer("*", `\*`, "_", `\_`, "[", `\[`, "~", `\~`)
	for _, t := range new(launch).topics() {
		fmt.Fprintf(&b, "\n### %s\n", t.title)
		for _, o := range t.options {
			if o.help != "" {
				fmt.Fprintf(&b, "\n`%s`\n: %s\n", o.synopsis(), escape.Replace(strings.Join(o.helpWords(), " ")))
			}
		}
	}
	return b.String()
}
