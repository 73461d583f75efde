package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/jobctl"
	"github.com/cgrun/cgrun/internal/serve"
)

func newServeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "serve",
		Short: "Open runs and start steps for a program, by JSON-RPC on stdio",
		Long: `Answer JSON-RPC 2.0 requests, one a line, on stdin and stdout. The methods are
open, exec, start, write, resize, signal, wait, stop, cancel, update and close.

When stdin closes or the server is killed, the runs that it opened are torn down.
It exits with 123 if one of them was not clean.`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			jobctl.SurviveBrokenPipes()
			requests, responses, err := takeStandardStreams()
			if err != nil {
				return err
			}
			ctx, caught := untilSignal(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
			err = serve.Serve(ctx, requests, responses)
			if errors.Is(err, serve.ErrNotClean) {
				complain(err.Error())
				return exitStatus(statusNotClean)
			}
			if err == nil && ctx.Err() != nil {
				return exitStatus(128 + int(<-caught))
			}
			return err
		},
	}
}

// takeStandardStreams moves stdin and stdout to descriptors that no path such as /dev/stdout
// names, so that no setting can read a request or write among the responses.
func takeStandardStreams() (in, out *os.File, err error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, nil, err
	}
	defer null.Close()
	var taken [2]*os.File
	for fd, name := range []string{"stdin", "stdout"} {
		moved, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
		if err == nil {
			err = unix.Dup3(int(null.Fd()), fd, 0)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("cannot take %s: %w", name, err)
		}
		taken[fd] = os.NewFile(uintptr(moved), name)
	}
	return taken[0], taken[1], nil
}

// untilSignal returns a context that ends at the first of the signals, and a channel that
// then has it. A signal that the caller ignores stays ignored.
func untilSignal(signals ...syscall.Signal) (context.Context, <-chan syscall.Signal) {
	arrived, first := make(chan os.Signal, 1), make(chan syscall.Signal, 1)
	for _, sig := range signals {
		if !signal.Ignored(sig) {
			signal.Notify(arrived, sig)
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		first <- (<-arrived).(syscall.Signal)
		cancel()
	}()
	return ctx, first
}
