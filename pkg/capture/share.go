package capture

// Input that has been read from a terminal cannot be put back. A shared terminal
// is therefore left as it is, editing and echoing lines itself, and a line is
// read only when the command waits for one. The terminal is made raw only while
// the command has changed its pty's settings, as editors and password prompts do.

import (
	"errors"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/rawfd"
)

const (
	// rawLinger is how long the terminal stays raw after the command has restored
	// its pty's settings. A shell does that for each command that it runs.
	rawLinger = 50 * time.Millisecond
	// While a line waits, the command is examined at intervals that double from
	// firstLook to slowestLook.
	firstLook, slowestLook = 2 * time.Millisecond, 256 * time.Millisecond
)

// sharing is the state of a keyboard that shares its terminal.
type sharing struct {
	// events is an epoll that is ready after a new line on the terminal, or a
	// change to the pty's settings.
	events  int
	packets packetReader
	screen  screenFilter

	// The keyboard's mutex guards these two. plain is the pty's first settings, and
	// restoredAt is when the command went back to them, if the terminal is still raw.
	plain      unix.Termios
	restoredAt time.Time

	// The rest belongs to the keyboard's goroutine. waiting is how many bytes the
	// terminal held at the last look, and insisted how many of them to pass on even
	// if the command does not seem to want them.
	waiting, insisted int
	nextLook          time.Duration
}

// share prepares the keyboard, which has not started, to share its terminal.
func (k *keyboard) share(slave *os.File) error {
	events, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	s := &sharing{events: events}
	s.packets.onFlush = func() { k.locked(k.signal) }
	k.sharing = s
	k.reopenInput()
	watch := func(fd int, events uint32) error {
		return os.NewSyscallError("epoll_ctl", unix.EpollCtl(s.events, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: events | unix.EPOLLET}))
	}
	modes, err := k.modes()
	if err != nil {
		return os.NewSyscallError("TCGETS", err)
	}
	s.plain = *modes
	return errors.Join(
		watch(k.input, unix.EPOLLIN),
		// A change of settings wakes every waiter on a pty. A write wakes only those
		// that asked for EPOLLOUT, which otherwise means the same as EPOLLWRNORM.
		rawfd.Use(slave, func(fd int) error { return watch(fd, unix.EPOLLWRNORM) }),
		rawfd.Use(k.master, func(fd int) error { return os.NewSyscallError("TIOCPKT", unix.IoctlSetPointerInt(fd, unix.TIOCPKT, 1)) }),
	)
}

// reopenInput gives the keyboard its own, non-blocking way to the terminal, since
// another program may take a line between a poll and a read. If the terminal
// cannot be opened again, the duplicate stays.
func (k *keyboard) reopenInput() {
	path := "/proc/self/fd/" + strconv.Itoa(k.input)
	if k.outer.controlling() {
		path = "/dev/tty" // It needs no permission on the device.
	}
	if fd, err := unix.Open(path, unix.O_RDWR|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.Dup3(fd, k.input, unix.O_CLOEXEC)
		_ = unix.Close(fd)
	}
}

// followPty makes the terminal raw, or gives it back, as the command's use of its
// pty demands. The caller holds mu and is in the foreground.
func (k *keyboard) followPty() {
	s := k.sharing
	modes, err := k.modes()
	if err != nil {
		return
	}
	// This follows the reading of the settings, since tcsetattr discards first.
	if k.commandFlushed() && !k.outer.taken {
		_ = unix.IoctlSetInt(k.input, unix.TCFLSH, unix.TCIFLUSH) // It fails only once hung up.
	}
	switch {
	case *modes != s.plain:
		s.restoredAt = time.Time{}
	case !k.outer.taken:
		return
	case s.restoredAt.IsZero():
		s.restoredAt = time.Now()
		k.signal()
	case time.Since(s.restoredAt) >= rawLinger && !k.runsInnerJob():
		k.outer.giveBack()
		s.restoredAt = time.Time{}
		k.signal()
		return
	}
	// Other programs' lines keep their line ends, unless the command wants none.
	k.outer.setRawOutput(!addsReturns(modes))
	if !k.outer.taken {
		k.retakeTerminal()
		k.signal()
	}
}

func (k *keyboard) commandFlushed() (flushed bool) {
	_ = rawfd.Use(k.master, func(fd int) error { // A closed pty has discarded nothing.
		flushed = k.sharing.packets.takeFlush(fd)
		return nil
	})
	return flushed
}

// runsInnerJob reports whether a shell on the pty has a job in the foreground.
func (k *keyboard) runsInnerJob() (runs bool) {
	_ = rawfd.Use(k.master, func(fd int) error { // A closed pty has no job.
		group, _ := unix.IoctlGetUint32(fd, unix.TIOCGPGRP)
		session, err := unix.IoctlGetUint32(fd, unix.TIOCGSID)
		runs = err == nil && group != session
		return nil
	})
	return runs
}

// lingerLeft is how long until followPty may give the terminal back, or forever if
// no time will change its mind. The caller holds mu.
func (s *sharing) lingerLeft() time.Duration {
	if s == nil || s.restoredAt.IsZero() || time.Since(s.restoredAt) > 2*rawLinger {
		return forever
	}
	return rawLinger
}

// offerLine passes one waiting line to the command, if it wants one. It returns
// when to look again, and whether the terminal and the pty are still there.
func (k *keyboard) offerLine(buf []byte) (again time.Duration, ok bool) {
	s := k.sharing
	switch state := ready(k.input, unix.POLLIN); {
	case state == 0:
		s.waiting, s.insisted, s.nextLook = 0, 0, 0
		return forever, true
	case state != unix.POLLIN:
		k.endInput(false)
		return 0, false
	}
	s.noteWaiting(k.input)
	var wanted, insisted bool
	err := rawfd.Use(k.master, func(fd int) error {
		wanted = inputWanted(fd)
		// The line may be meant for another program on the terminal. That is likely if
		// the command's own input is redirected, and otherwise the delay gives it time.
		insisted = !wanted && s.insisted > 0 && s.nextLook == slowestLook && isStandardInput(fd)
		return nil
	})
	if err != nil {
		return 0, false
	}
	if !wanted && !insisted {
		s.nextLook = min(max(2*s.nextLook, firstLook), slowestLook)
		return s.nextLook, true
	}
	var keys []byte
	k.locked(func() {
		if k.acquire() == inputShared {
			keys = k.readLine(buf)
		}
	})
	if wanted {
		s.nextLook = 0
	}
	return firstLook, k.press(keys)
}

// noteWaiting counts the input that the terminal holds. One byte more than before
// is Enter on an empty line, which hands over all that waits. That serves a program
// which checks for input now and then, and is never seen to wait for it.
func (s *sharing) noteWaiting(terminal int) {
	count, _ := unix.IoctlGetUint32(terminal, unix.TIOCINQ) // A terminal that is gone holds none.
	switch now := int(count); {
	case now == s.waiting+1:
		s.insisted = now
	case now < s.waiting:
		s.insisted = 0
	}
	s.waiting = int(count)
}

// readLine takes a line from the terminal, and returns the keys that type it on the
// pty. The caller holds mu.
func (k *keyboard) readLine(buf []byte) []byte {
	s := k.sharing
	outer, err := unix.IoctlGetTermios(k.input, unix.TCGETS)
	if err != nil || ready(k.input, unix.POLLIN) != unix.POLLIN {
		return nil
	}
	n, err := unix.Read(k.input, buf)
	if err != nil {
		return nil
	}
	s.waiting, s.insisted = max(s.waiting-n, 0), max(s.insisted-n, 0)
	if outer.Lflag&unix.ICANON == 0 {
		return buf[:n]
	}
	keys, echo := retype(buf[:n], &s.plain)
	if outer.Lflag&unix.ECHO != 0 {
		s.screen.hideEcho(echo)
	}
	return keys
}

// beforeOutput is called with each chunk of the pty's output, and returns what to
// write to the screen. The terminal is brought up to date first, so that a password
// prompt never appears while the terminal still echoes.
func (k *keyboard) beforeOutput(screen int, chunk []byte) []byte {
	k.locked(func() { k.acquire() })
	modes, err := unix.IoctlGetTermios(screen, unix.TCGETS)
	if err != nil {
		return chunk
	}
	return k.sharing.screen.apply(chunk, addsReturns(modes), func() bool { return queued(k.master) > 0 })
}
