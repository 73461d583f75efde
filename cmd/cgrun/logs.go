package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/cgrun/cgrun/internal/inventory"
	"github.com/cgrun/cgrun/internal/text"
)

func newLogsCommand() *cobra.Command {
	var follow bool
	var tail uint
	cmd := naming(false, &cobra.Command{
		Use:   "logs RUN",
		Short: "Print the output of a detached run",
		Long: `Print what a detached run wrote to stdout and stderr. A log keeps its head and
its tail within 16M, or the run's --capture, and a line marks the cut.

On a terminal, control characters are shown as escapes. A pipe or a file gets
the exact bytes.`,
		RunE: func(cmd *cobra.Command, names []string) error {
			r, err := findRun(names[0])
			if err != nil {
				return err
			}
			lines := inventory.AllLines
			if cmd.Flags().Changed("tail") {
				lines = int(min(tail, math.MaxInt32))
			}
			switch err := printLog(cmd.Context(), r, follow, lines); {
			case errors.Is(err, inventory.ErrNoLog):
				return fmt.Errorf("%w; only a run started with --detach keeps one", err)
			case errors.Is(err, context.Canceled):
				return exitStatus(128 + int(unix.SIGPIPE))
			default:
				return err
			}
		},
	})
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing until the run ends")
	cmd.Flags().UintVarP(&tail, "tail", "n", 0, "start with the last `N` lines")
	return cmd
}

// printLog returns context.Canceled if the reader of stdout leaves while there is
// nothing to print. Otherwise the next write finds that out, by SIGPIPE.
func printLog(ctx context.Context, r inventory.Run, follow bool, lines int) error {
	if follow {
		var cancel context.CancelFunc
		ctx, cancel = whileStdoutIsRead(ctx)
		defer cancel()
	}
	if !term.IsTerminal(unix.Stdout) {
		return r.Log(ctx, os.Stdout, follow, lines)
	}
	safe := &escaper{to: os.Stdout}
	return cmp.Or(r.Log(ctx, safe, follow, lines), safe.Close())
}

// whileStdoutIsRead returns a context that ends when the reader of stdout leaves.
func whileStdoutIsRead(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		if awaitHangUp(unix.Stdout) == nil {
			cancel()
		}
	}()
	return ctx, cancel
}

// awaitHangUp returns when the other end of a pipe, a socket or a terminal is
// closed. For a file it never returns.
func awaitHangUp(fd int) error {
	// poll reports errors and hang-ups even when it is asked for no event.
	for watched := []unix.PollFd{{Fd: int32(fd)}}; watched[0].Revents == 0; {
		if _, err := unix.Poll(watched, -1); err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
	}
	return nil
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
