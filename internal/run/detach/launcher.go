package detach

import (
	"bytes"
	"cmp"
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
	// startedPrefix begins the controller's output if the command has started. No
	// report or message begins with it.
	startedPrefix = "\x00"

	statusNotClean = 123
	statusRefused  = 125
)

// IsController reports whether Launch started this process.
func IsController() bool { return reexec.Is(role) }

// Launcher is the first process's hold on the controller that it started.
type Launcher struct {
	controller *os.Process
	output     *os.File
}

// Launch runs this executable again in a new session, with the same arguments and
// environment. The files are inherited under their own numbers, as is every
// descriptor that is not close-on-exec. After an error nothing runs.
func Launch(files map[int]*os.File) (*Launcher, error) {
	// Go's own way of passing descriptors would renumber them.
	for fd := range files {
		if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETFD, 0); err != nil {
			return nil, fmt.Errorf("pass on descriptor %d: %w", fd, err)
		}
	}
	from, to, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer to.Close()
	controller, err := os.StartProcess(reexec.Path, append([]string{role}, os.Args[1:]...), &os.ProcAttr{
		Files: []*os.File{os.Stdin, to, os.Stderr},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		_ = from.Close()
		return nil, fmt.Errorf("start the detached controller: %w", err)
	}
	return &Launcher{controller, from}, nil
}

// Wait waits until the command has started or failed to, and copies to stdout what
// the controller printed. It returns the launcher's exit status, and an error to
// show if the controller has not shown its own.
//
// If the id cannot be printed, nobody could find the run, so Wait stops it.
func (l *Launcher) Wait(stdout io.Writer) (status int, err error) {
	defer l.output.Close()
	output, err := io.ReadAll(l.output)
	if err != nil {
		return l.withdraw(fmt.Errorf("cannot hear the detached controller: %w", err))
	}
	if id, started := bytes.CutPrefix(output, []byte(startedPrefix)); started {
		if _, err := stdout.Write(id); err != nil {
			return l.withdraw(fmt.Errorf("cannot print the run's id: %w", err))
		}
		return 0, nil
	}
	if status, err = l.awaitController(); err != nil || len(output) == 0 {
		return status, err
	}
	if _, err := stdout.Write(output); err != nil {
		return cmp.Or(status, statusRefused), fmt.Errorf("cannot print the output: %w", err)
	}
	return status, nil
}

// withdraw stops the run, and returns once its teardown is over. The controller's
// own deadlines bound the wait.
func (l *Launcher) withdraw(cause error) (status int, err error) {
	// The controller is a child that has not been reaped, so these reach no other
	// process. One that has exited already needs neither.
	_, _ = l.controller.Signal(syscall.SIGTERM), l.controller.Signal(syscall.SIGCONT)
	switch status, err := l.awaitController(); {
	case err != nil:
		return status, fmt.Errorf("%w; %w", cause, err)
	case status == statusNotClean:
		return status, fmt.Errorf("%w; the run was stopped, but some of it may be left", cause)
	}
	return statusRefused, fmt.Errorf("%w; the run was stopped", cause)
}

// awaitController returns the controller's exit status. If it was killed, it may
// have released the command first, and the supervisor may still be ending that.
func (l *Launcher) awaitController() (status int, err error) {
	state, err := l.controller.Wait()
	if err == nil && !state.Exited() {
		err = errors.New(state.String())
	}
	if err != nil {
		return statusNotClean, fmt.Errorf("the detached controller was lost (%w), so the command may have started", err)
	}
	return state.ExitCode(), nil
}
