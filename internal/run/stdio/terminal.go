package stdio

import (
	"errors"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/linux/rawfd"
	"github.com/cgrun/cgrun/pkg/capture"
	"github.com/cgrun/cgrun/pkg/report"
)

// terminal is the main command's pty.
type terminal struct {
	*capture.Terminal
	// followsCaller means that the caller has a real terminal, whose size the pty takes.
	followsCaller bool
	// carriesStdin means that the command's input is typed on the pty.
	carriesStdin bool
	// screen is where the pty's output goes. With carriesStderr it is the writer of
	// stderr, and stdout does not go by way of the pty.
	screen        io.Writer
	carriesStderr bool
}

// openTerminal opens the main command's pty, if it is to have one, and returns the
// command's standard input.
func (s *Set) openTerminal(stdin *os.File, streams Streams) (*os.File, error) {
	to, carriesStderr, wanted := s.chooseScreen(stdin, streams)
	if !wanted {
		return stdin, nil
	}
	screen, _ := to.(*os.File)
	hasKeys, hasScreen := terminalDevice(stdin) != 0, terminalDevice(screen) != 0
	keys := stdin
	if hasScreen && !hasKeys {
		keys = screen
	}
	out, err := s.newOutput(0, carriesStderr, to)
	if err != nil {
		return nil, err
	}
	pty, err := capture.NewTerminal(keys, out.sink)
	if err != nil {
		return nil, noTerminal(err)
	}
	s.terminal = &terminal{Terminal: pty, screen: to, followsCaller: hasKeys || hasScreen, carriesStdin: keys == stdin, carriesStderr: carriesStderr}
	if s.terminal.carriesStdin {
		stdin = pty.File()
	}
	if err := s.addOutput(out, pty); err != nil || s.options.Terminal != TerminalShared {
		return stdin, err
	}
	if err := pty.Share(); err != nil {
		return nil, noTerminal(err)
	}
	return stdin, nil
}

// chooseScreen says whether the main command gets a pty, and where its output then
// goes: to the writer of stdout, or to that of stderr.
func (s *Set) chooseScreen(stdin *os.File, streams Streams) (to io.Writer, isStderr, wanted bool) {
	stdout, _ := streams.Stdout.(*os.File)
	stderr, _ := streams.Stderr.(*os.File)
	switch mode := s.options.Terminal; {
	case mode == TerminalNever:
		return nil, false, false
	case mode == TerminalAlways:
		return streams.Stdout, false, true
	case terminalDevice(stdin) != 0:
		return streams.Stdout, false, terminalDevice(stdout) != 0
	case mode != TerminalShared || streams.Stdin == nil:
		return nil, false, false
	case isControlling(stdout):
		// The input is redirected, so the command can ask its user only on /dev/tty.
		return stdout, false, true
	default:
		return stderr, true, isControlling(stderr)
	}
}

func noTerminal(cause error) error {
	return fault.New(report.CodeUnavailable, fault.Terminal, "cannot give the command a terminal: "+cause.Error(), "use "+fault.Terminal.Is("never"))
}

// isControlling reports whether f is this process's controlling terminal.
func isControlling(f *os.File) bool {
	_, err := rawfd.Ioctl(f, unix.TIOCGPGRP)
	return err == nil
}

// terminalDevice returns the number of the terminal that f leads to, even by way of
// /dev/tty, or 0 if f is no terminal.
func terminalDevice(f *os.File) uint32 {
	device, _ := rawfd.Ioctl(f, unix.TIOCGDEV)
	return device
}

// Terminal returns the main command's pty, or nil if it has none.
func (s *Set) Terminal() *capture.Terminal {
	if s.terminal == nil {
		return nil
	}
	return s.terminal.Terminal
}

// Resize gives the pty the size of the caller's terminal, and reports whether there
// are both.
func (s *Set) Resize() bool {
	if s.terminal == nil || !s.terminal.followsCaller {
		return false
	}
	s.terminal.Resize()
	return true
}

// SignalForeground signals the job in the foreground of the main command's pty. The
// error is errors.ErrUnsupported unless that pty stands for a terminal of the caller's.
func (s *Set) SignalForeground(sig syscall.Signal) error {
	if s.terminal == nil || !s.terminal.followsCaller {
		return errors.ErrUnsupported
	}
	return s.terminal.Signal(sig)
}
