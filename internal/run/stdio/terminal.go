package stdio

import (
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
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
}

// openTerminal opens the main command's pty, if it is to have one, and returns the
// command's standard input.
func (s *Set) openTerminal(stdin *os.File, to io.Writer) (*os.File, error) {
	if s.options.Terminal == TerminalNever {
		return stdin, nil
	}
	screen, _ := to.(*os.File)
	hasKeys, hasScreen := terminalDevice(stdin) != 0, terminalDevice(screen) != 0
	if s.options.Terminal == TerminalAuto && (!hasKeys || !hasScreen) {
		return stdin, nil
	}
	keys := stdin
	if hasScreen && !hasKeys {
		keys = screen
	}
	out, err := s.newOutput(0, false, to)
	if err != nil {
		return nil, err
	}
	pty, err := capture.NewTerminal(keys, out.sink)
	if err != nil {
		return nil, fault.New(report.CodeUnavailable, fault.Terminal, "cannot give the command a terminal: "+err.Error(), "use "+fault.Terminal.Is("never"))
	}
	s.terminal = &terminal{Terminal: pty, followsCaller: hasKeys || hasScreen, carriesStdin: keys == stdin}
	if s.terminal.carriesStdin {
		stdin = pty.File()
	}
	return stdin, s.addOutput(out, pty)
}

// terminalDevice returns the number of the terminal that f leads to, even by way of
// /dev/tty, or 0 if f is no terminal.
func terminalDevice(f *os.File) (device uint32) {
	if conn, err := f.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { device, _ = unix.IoctlGetUint32(int(fd), unix.TIOCGDEV) })
	}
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
