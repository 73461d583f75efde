package main

import (
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// supplyInput is --stdin=FILE.
func (l *launch) supplyInput() error {
	info, err := os.Stat(l.stdin)
	switch {
	case err != nil:
		return fmt.Errorf("--stdin: %w", err)
	case info.IsDir():
		return fmt.Errorf("--stdin: %s is a directory", l.stdin)
	case info.Mode().Type() == fs.ModeNamedPipe:
		return l.supplyPipe()
	}
	f, err := os.OpenFile(l.stdin, os.O_RDONLY|unix.O_NOCTTY, 0)
	if err != nil {
		return fmt.Errorf("--stdin: %w", err)
	}
	// The runner would pass a bare file on, and so not count what is left unread.
	l.spec.Stdin = struct{ io.ReadSeeker }{f}
	return nil
}

// supplyPipe leaves the wait for a named pipe's writer to the first read, which
// the run's deadlines cover.
func (l *launch) supplyPipe() error {
	f, err := os.OpenFile(l.stdin, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return fmt.Errorf("--stdin: %w", err)
	}
	l.spec.Stdin = namedPipe{f}
	return nil
}

type namedPipe struct{ file *os.File }

// Read polls first: a pipe that has never had a writer reads as ended, but does
// not poll as ready.
func (p namedPipe) Read(b []byte) (int, error) {
	for {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(p.file.Fd()), Events: unix.POLLIN}}, -1)
		if err != unix.EINTR {
			return p.file.Read(b)
		}
	}
}
