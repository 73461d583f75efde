//go:build manpages

package main

import (
	"log"
	"os"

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
	header := &doc.GenManHeader{Section: "1", Source: "cgrun " + version(), Manual: "cgrun manual"}
	if err := doc.GenManTree(root, header, os.Args[1]); err != nil {
		log.Fatal(err)
	}
}
