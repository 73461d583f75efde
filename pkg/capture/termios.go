package capture

import (
	"bytes"
	"os"

	"golang.org/x/sys/unix"
)

// An outerTerminal is the caller's terminal, lent to a pty.
type outerTerminal struct {
	fd int
	// isScreen is set if the pty's output comes here too.
	isScreen bool
	// rawOutput is set if the terminal, while it is taken, is to print the pty's
	// output unchanged.
	rawOutput bool
	// taken is set while the terminal is raw. saved is its settings from before.
	taken      bool
	saved, raw unix.Termios
}

// foreground reports whether this process may read the terminal and change it.
// Job control binds only those whose controlling terminal it is.
func (o *outerTerminal) foreground() bool {
	group, err := unix.IoctlGetUint32(o.fd, unix.TIOCGPGRP)
	return err != nil || int(group) == unix.Getpgrp()
}

// controlling reports whether this process is under the terminal's job control.
func (o *outerTerminal) controlling() bool {
	_, err := unix.IoctlGetUint32(o.fd, unix.TIOCGPGRP)
	return err == nil
}

// take makes the terminal raw, and returns the lines that were typed ahead.
func (o *outerTerminal) take() (typed []byte) {
	now, err := unix.IoctlGetTermios(o.fd, unix.TCGETS)
	if err != nil {
		return nil
	}
	if o.taken && *now == o.raw {
		return nil
	}
	if now.Lflag&unix.ICANON != 0 {
		typed = o.typedAhead(now.Cc[unix.VEOF])
	}
	o.saved, o.raw = *now, *now
	o.raw.Iflag &^= unix.IGNBRK | unix.BRKINT | unix.PARMRK | unix.ISTRIP | unix.INLCR | unix.IGNCR | unix.ICRNL | unix.IXON
	o.raw.Lflag &^= unix.ECHO | unix.ECHONL | unix.ICANON | unix.ISIG | unix.IEXTEN
	o.raw.Cc[unix.VMIN], o.raw.Cc[unix.VTIME] = 1, 0
	if o.rawOutput {
		o.raw.Oflag &^= unix.OPOST
	}
	// TCSETS neither discards input nor waits for output.
	o.taken = unix.IoctlSetTermios(o.fd, unix.TCSETS, &o.raw) == nil
	return typed
}

// setRawOutput changes rawOutput, at once if the terminal is taken.
func (o *outerTerminal) setRawOutput(raw bool) {
	if o.taken && raw != o.rawOutput {
		if o.raw.Oflag = o.saved.Oflag; raw {
			o.raw.Oflag &^= unix.OPOST
		}
		_ = unix.IoctlSetTermios(o.fd, unix.TCSETS, &o.raw) // It fails only once hung up.
	}
	o.rawOutput = raw
}

// typedAhead reads the finished lines of a terminal in canonical mode. Leaving
// that mode first would turn each Ctrl-D among them into a NUL.
func (o *outerTerminal) typedAhead(eof byte) (typed []byte) {
	const lineMax = 4096 // All that the kernel holds.
	line := make([]byte, lineMax)
	for len(typed) < lineMax && ready(o.fd, unix.POLLIN) == unix.POLLIN {
		n, err := unix.Read(o.fd, line)
		if err != nil {
			break
		}
		typed = append(typed, line[:n]...)
		if !bytes.HasSuffix(line[:n], []byte{'\n'}) {
			typed = append(typed, eof)
		}
	}
	return typed
}

// giveBack undoes take.
func (o *outerTerminal) giveBack() {
	o.restore(o.saved)
	o.taken = false
}

// giveBackKeys undoes take for the input alone.
func (o *outerTerminal) giveBackKeys() {
	modes := o.saved
	modes.Oflag = o.raw.Oflag
	o.restore(modes)
}

// restore sets the terminal's settings, unless this process is in the background,
// where they are the shell's.
func (o *outerTerminal) restore(modes unix.Termios) {
	if !o.taken || o.saved == o.raw || !o.foreground() {
		return
	}
	// If the input was raw already, another relay had made it so, and may have
	// restored it by now. Only the output is then this one's to restore.
	if o.saved.Iflag == o.raw.Iflag && o.saved.Lflag == o.raw.Lflag && o.saved.Cc == o.raw.Cc {
		now, err := unix.IoctlGetTermios(o.fd, unix.TCGETS)
		if err != nil {
			return
		}
		now.Oflag = modes.Oflag
		modes = *now
	}
	_ = unix.IoctlSetTermios(o.fd, unix.TCSETS, &modes) // It fails only once hung up.
}

// configure gives a new pty its first settings. outer may be nil.
func configure(master int, outer *outerTerminal) error {
	modes, err := unix.IoctlGetTermios(master, unix.TCGETS)
	if err != nil {
		return os.NewSyscallError("TCGETS", err)
	}
	modes.Iflag |= unix.IUTF8
	switch {
	case outer == nil:
		modes.Lflag &^= unix.ECHO
	case outer.foreground(): // Otherwise the settings are those of the shell's line editor.
		if modes, err = unix.IoctlGetTermios(outer.fd, unix.TCGETS); err != nil {
			return os.NewSyscallError("TCGETS", err)
		}
	}
	if outer == nil || !outer.controlling() {
		modes.Cc[unix.VSUSP] = 0 // No shell would resume the command.
	}
	if outer == nil || !outer.isScreen {
		modes.Oflag &^= unix.OPOST
	}
	if err := unix.IoctlSetTermios(master, unix.TCSETS, modes); err != nil {
		return os.NewSyscallError("TCSETS", err)
	}
	return os.NewSyscallError("TIOCSWINSZ", unix.IoctlSetWinsize(master, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 80}))
}
