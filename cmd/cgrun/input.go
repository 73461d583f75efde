package main

import (
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/sandbox"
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
	f, err := l.openInput(unix.O_NOCTTY)
	if err != nil {
		return fmt.Errorf("--stdin: %w", err)
	}
	// The runner would pass a bare file on, and so not count what is left unread.
	l.spec.Stdin = struct{ io.ReadSeeker }{f}
	return nil
}

// openInput gives a sandbox nothing through a link that an earlier one could
// have left.
func (l *launch) openInput(flags int) (*os.File, error) {
	if policy := l.sandbox.chosen(); policy != nil {
		return sandbox.OpenFile(sandbox.Policy(*policy), l.spec.Dir, l.stdin, os.O_RDONLY|flags, 0)
	}
	return os.OpenFile(l.stdin, os.O_RDONLY|flags, 0)
}

// supplyPipe leaves the wait for a named pipe's writer to the first read, which
// the run's deadlines cover.
func (l *launch) supplyPipe() error {
	f, err := l.openInput(unix.O_NONBLOCK)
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
