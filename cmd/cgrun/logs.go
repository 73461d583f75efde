package main

import (
	"cmp"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/cgrun/cgrun/internal/text"
)

func newLogsCommand() *cobra.Command {
	var follow bool
	cmd := naming(false, &cobra.Command{
		Use:   "logs RUN",
		Short: "Print the output of a detached run",
		Long: `Print what a detached run wrote to stdout and stderr. A log keeps its head and
its tail within 16M, or the run's --capture, and a line marks the cut.

On a terminal, control characters are shown as escapes. A pipe or a file gets
the exact bytes.`,
		RunE: func(cmd *cobra.Command, names []string) error {
			r, err := hostInventory("").Find(names[0])
			if err != nil {
				return err
			}
			if !term.IsTerminal(int(os.Stdout.Fd())) {
				return r.Log(cmd.Context(), os.Stdout, follow)
			}
			safe := &escaper{to: os.Stdout}
			return cmp.Or(r.Log(cmd.Context(), safe, follow), safe.Close())
		},
	})
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing until the run ends")
	return cmd
}

// escaper passes on lines and tabs, and escapes all else that a terminal would
// act on.
type escaper struct {
	to io.Writer
	// pending is the start of a character, or of a CR LF, that a write split.
	pending []byte
}

func (e *escaper) Write(p []byte) (int, error) {
	e.pending = append(e.pending, p...)
	whole := len(e.pending)
	for i := max(0, whole-utf8.UTFMax); i < whole; i++ {
		if !utf8.FullRune(e.pending[i:]) || string(e.pending[i:]) == "\r" {
			whole = i
		}
	}
	return len(p), e.flush(whole)
}

// Close writes what is still pending.
func (e *escaper) Close() error { return e.flush(len(e.pending)) }

func (e *escaper) flush(n int) error {
	var safe strings.Builder
	for rest := strings.ReplaceAll(string(e.pending[:n]), "\r\n", "\n"); rest != ""; {
		end := strings.IndexAny(rest, "\n\t")
		if end < 0 {
			safe.WriteString(text.Line(rest))
			break
		}
		safe.WriteString(text.Line(rest[:end]) + rest[end:end+1])
		rest = rest[end+1:]
	}
	e.pending = e.pending[:copy(e.pending, e.pending[n:])]
	_, err := io.WriteString(e.to, safe.String())
	return err
}
