package detach

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// callerStreams are the standard streams that the controller was started with.
// stdout is the pipe to the launcher.
type callerStreams struct{ stdin, stdout, stderr *os.File }

// setStreamsAside points the standard descriptors at /dev/null, so that nothing
// which the controller starts keeps a pipe of the caller's open.
func setStreamsAside() (*callerStreams, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	var saved [3]*os.File
	for fd := range saved {
		held, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
		if err != nil {
			return nil, err
		}
		saved[fd] = os.NewFile(uintptr(held), "the caller's stream")
	}
	return &callerStreams{saved[0], saved[1], saved[2]}, setStandard(null, null, null)
}

func setStandard(to ...*os.File) (err error) {
	for fd, file := range to {
		err = errors.Join(err, unix.Dup3(int(file.Fd()), fd, 0))
	}
	return err
}

// announce has the launcher print output and exit. It fails if the launcher has
// gone, in which case nobody has learned of the run.
func (s *callerStreams) announce(output []byte) error {
	_ = s.stderr.Close()
	_, err := s.stdout.Write(append([]byte(startedPrefix), output...))
	return errors.Join(err, s.stdout.Close())
}

// restore gives the standard descriptors back, so that the controller can say why
// the command did not start.
func (s *callerStreams) restore() error { return setStandard(s.stdin, s.stdout, s.stderr) }
