package detach

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/reexec"
)

const (
	role = "cgrun-controller"
	// started begins the controller's output if the command has started. No
	// report or message does.
	started = "\x00"
)

// IsController reports whether Launch started this process.
func IsController() bool { return reexec.Is(role) }

// Launch runs this executable again with the same arguments, environment and
// descriptors, in a new session. It returns what that controller printed and
// how it fared: status 0 once it has called Started, or else its exit status.
func Launch() (output []byte, status int, err error) {
	// Go's own way of passing descriptors would renumber them, so the pipe is
	// the controller's stdout, and the rest are simply inherited.
	from, to, err := os.Pipe()
	if err != nil {
		return nil, 0, err
	}
	defer from.Close()
	controller, err := os.StartProcess(reexec.Path, append([]string{role}, os.Args[1:]...), &os.ProcAttr{
		Files: []*os.File{os.Stdin, to, os.Stderr},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	_ = to.Close()
	if err != nil {
		return nil, 0, fmt.Errorf("start the detached controller: %w", err)
	}
	if output, err = io.ReadAll(from); err != nil {
		return nil, 0, err
	}
	if output, ok := bytes.CutPrefix(output, []byte(started)); ok {
		return output, 0, controller.Release()
	}
	state, err := controller.Wait()
	if err != nil {
		return nil, 0, err
	}
	if !state.Exited() {
		return nil, 0, fmt.Errorf("the detached controller ended early: %s", state)
	}
	return output, state.ExitCode(), nil
}

// Launcher is the controller's hold on the standard streams that it was given.
type Launcher struct {
	// Stdin is the caller's own.
	Stdin, stdout, stderr *os.File
}

// Withdraw points the standard descriptors at /dev/null, so that nothing which
// the controller starts keeps a pipe of the caller's open.
func Withdraw() (*Launcher, error) {
	// Executing /proc/self/exe named the process "exe". The name is only for ps.
	_ = os.WriteFile("/proc/self/comm", []byte("cgrun"), 0)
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
	return &Launcher{saved[0], saved[1], saved[2]}, redirect(null, null, null)
}

func redirect(to ...*os.File) (err error) {
	for fd, file := range to {
		err = errors.Join(err, unix.Dup3(int(file.Fd()), fd, 0))
	}
	return err
}

// Started has the launcher print output and return. It fails if the launcher
// has gone, in which case nobody has learned of the run.
func (l *Launcher) Started(output []byte) error {
	_ = l.stderr.Close()
	_, err := l.stdout.Write(append([]byte(started), output...))
	return errors.Join(err, l.stdout.Close())
}

// Failed gives the standard descriptors back, for the controller to say why
// and exit.
func (l *Launcher) Failed() error { return redirect(l.Stdin, l.stdout, l.stderr) }
