package config

import (
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/sandbox"
)

// openStdin makes the file that the setting "stdin" names the command's input.
func (d *draft) openStdin() error {
	info, err := os.Stat(d.Stdin)
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return fmt.Errorf("%s is a directory", d.Stdin)
	case d.stepOf != nil && d.Detach:
		// No process stays to feed a detached step, so it gets the file itself.
		f, err := d.openForStep(d.Stdin, unix.O_NOCTTY)
		if err == nil {
			d.Spec.Stdin = f
		}
		return err
	case info.Mode().Type() == fs.ModeNamedPipe:
		// The wait for a writer is left to the first read, which the run's deadlines cover.
		f, err := d.openForReading(d.Stdin, unix.O_NONBLOCK)
		if err == nil {
			d.Spec.Stdin = namedPipe{f}
		}
		return err
	}
	f, err := d.openForReading(d.Stdin, unix.O_NOCTTY)
	if err == nil {
		// The runner would hand a bare *os.File to the command, and could then not
		// count what is left unread.
		d.Spec.Stdin = struct{ io.ReadSeekCloser }{f}
	}
	return err
}

// openForReading opens a file for the command. For a sandbox it follows no link
// that an earlier command in that sandbox could have left.
func (d *draft) openForReading(path string, flags int) (*os.File, error) {
	if d.stepOf != nil {
		return d.openForStep(path, flags)
	}
	if policy := d.Spec.Sandbox; policy != nil {
		return sandbox.OpenFile(sandbox.Policy(*policy), d.Spec.Dir, path, os.O_RDONLY|flags, 0)
	}
	return os.OpenFile(path, os.O_RDONLY|flags, 0)
}

// namedPipe reads a pipe that may not have a writer yet.
type namedPipe struct{ file *os.File }

func (p namedPipe) Close() error { return p.file.Close() }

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
