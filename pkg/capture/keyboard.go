package capture

import (
	"bytes"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/rawfd"
)

// forever is the timeout of a wait that has none.
const forever = -time.Millisecond

// A keyboard types an input file on a pty. It reads only after poll, so it can
// be stopped without O_NONBLOCK and takes no key that is meant for the shell.
type keyboard struct {
	// input is a duplicate of the caller's file.
	input int
	// wake is an eventfd, which is signalled when the state under mu changes.
	wake int
	// activity is an epoll that is ready after any input or output on the caller's
	// terminal. It is -1 if the input is not a terminal.
	activity int
	master   *os.File
	// sharing is nil unless [Terminal.Share] was called.
	sharing *sharing
	// done is nil until start, and is closed when the keyboard's goroutine ends.
	done chan struct{}

	interrupted atomic.Bool
	echo        echo

	mu sync.Mutex
	// outer is nil unless the input is a terminal.
	outer *outerTerminal
	// pending was typed before the terminal was made raw, and has yet to be passed on.
	pending []byte
	// away is set if the terminal was last seen to be another job's.
	away      bool
	suspended bool
	stopped   bool
}

// An inputState says what the keyboard may do with its input.
type inputState int

const (
	// inputClosed means that the keyboard has stopped.
	inputClosed inputState = iota
	// inputAway means that the terminal is another job's for now.
	inputAway
	// inputShared means that a line may be read if the command wants one.
	inputShared
	// inputTaken means that everything is to be read.
	inputTaken
)

func newKeyboard(input, master *os.File, isScreen bool) (*keyboard, error) {
	k := &keyboard{wake: -1, activity: -1, master: master}
	var err error
	if k.input, err = duplicate(input); err != nil {
		return nil, err
	}
	if isTerminal(input) {
		k.outer = &outerTerminal{fd: k.input, isScreen: isScreen, rawOutput: isScreen}
	}
	if err := k.open(); err != nil {
		k.closeDescriptors()
		return nil, err
	}
	k.resize()
	return k, nil
}

func (k *keyboard) open() (err error) {
	if k.wake, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return os.NewSyscallError("eventfd", err)
	}
	if k.outer != nil {
		if k.activity, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
			return os.NewSyscallError("epoll_create1", err)
		}
		edges := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLOUT | unix.EPOLLET}
		if err := unix.EpollCtl(k.activity, unix.EPOLL_CTL_ADD, k.input, &edges); err != nil {
			return os.NewSyscallError("epoll_ctl", err)
		}
	}
	return rawfd.Use(k.master, func(fd int) error { return configure(fd, k.outer) })
}

// locked runs op unless the keyboard has stopped, and with it the right to use
// its descriptors.
func (k *keyboard) locked(op func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.stopped {
		op()
	}
}

func (k *keyboard) resize() {
	if size, err := unix.IoctlGetWinsize(k.input, unix.TIOCGWINSZ); err == nil {
		// A pty that is closed has no size to keep.
		_ = rawfd.Use(k.master, func(fd int) error { return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, size) })
	}
}

// acquire says how the input may be read now, and makes a terminal raw if all of
// it is to be. The caller holds mu.
func (k *keyboard) acquire() inputState {
	wasAway := k.away
	if k.away = k.suspended || k.outer != nil && !k.outer.foreground(); k.away {
		if k.sharing != nil {
			k.commandFlushed() // What the terminal holds is not the command's to discard.
		}
		return inputAway
	}
	switch {
	case k.outer == nil:
		return inputTaken
	case k.sharing != nil:
		if wasAway {
			k.resize()
		}
		if k.followPty(); !k.outer.taken {
			return inputShared
		}
	case !k.outer.taken:
		k.retakeTerminal()
	}
	return inputTaken
}

func (k *keyboard) retakeTerminal() {
	k.pending = append(k.pending, k.outer.take()...)
	k.resize() // SIGWINCH goes to the foreground only.
}

func (k *keyboard) suspend(suspended bool) {
	k.locked(func() {
		k.suspended = suspended
		switch {
		case k.outer == nil:
		case suspended:
			k.outer.giveBack()
		case !k.outer.foreground():
			k.outer.taken = false
		case k.sharing == nil || k.outer.taken:
			k.retakeTerminal()
		default:
			k.away = true // The size may have changed meanwhile.
			k.acquire()
		}
		k.signal()
	})
}

func (k *keyboard) signal() {
	_, _ = unix.Write(k.wake, []byte{1, 0, 0, 0, 0, 0, 0, 0}) // It fails only if signalled already.
}

func (k *keyboard) start() {
	k.done = make(chan struct{})
	k.locked(func() { k.acquire() })
	go func() {
		defer close(k.done)
		k.run()
		// With nobody reading, Ctrl-C must work on the terminal itself.
		k.locked(func() {
			if k.outer != nil {
				k.outer.giveBack()
				k.outer = nil
			}
		})
	}()
}

func (k *keyboard) run() {
	buf := make([]byte, 4096)
	midLine, readable, looks := false, false, 0
	for {
		state, timeout := inputClosed, forever
		var typed []byte
		k.locked(func() {
			state, timeout = k.acquire(), k.sharing.lingerLeft()
			typed, k.pending = k.pending, nil
		})
		if state == inputTaken && readable && ready(k.input, unix.POLLIN) != 0 {
			n, err := unix.Read(k.input, buf)
			if n > 0 {
				typed, midLine = append(typed, buf[:n]...), buf[n-1] != '\n'
			} else if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
				k.endInput(midLine)
				return
			}
		}
		if state == inputClosed || !k.press(typed) {
			return
		}
		readable = false
		switch state {
		case inputTaken:
			readable = k.await(k.input, timeout)
		case inputShared:
			again, ok := k.offerLine(buf)
			if !ok {
				return
			}
			k.await(-1, again)
		default:
			looks = k.awaitForeground(looks)
		}
	}
}

// await waits for a change of state, for fd or for the timeout, and reports
// whether fd is ready.
func (k *keyboard) await(fd int, timeout time.Duration) bool {
	fds := []unix.PollFd{pollFor(fd, unix.POLLIN), pollFor(k.wake, unix.POLLIN), pollFor(-1, unix.POLLIN)}
	if k.sharing != nil {
		fds[2] = pollFor(k.sharing.events, unix.POLLIN)
	}
	_ = poll(fds, int(timeout.Milliseconds())) // A failure reads as nothing ready.
	if fds[1].Revents != 0 {
		_, _ = unix.Read(k.wake, make([]byte, 8))
	}
	if fds[2].Revents != 0 {
		takeEvents(k.sharing.events)
	}
	return fds[0].Revents != 0
}

// takeEvents empties an edge-triggered epoll, and reports whether it had an event.
func takeEvents(epoll int) bool {
	n, _ := unix.EpollWait(epoll, make([]unix.EpollEvent, 2), 0)
	return n > 0
}

// awaitForeground returns when it is worth checking again whether this process is
// in the foreground. A shell's fg sends a running job no signal, but it is typed
// and echoed first. So any activity on the terminal is followed by a few checks,
// and a quiet terminal causes none. The argument and the result count the checks
// that are left.
func (k *keyboard) awaitForeground(looks int) (left int) {
	const interval, perActivity = 50 * time.Millisecond, 20
	if looks > 0 {
		k.await(-1, interval)
		looks--
	} else {
		k.await(k.activity, forever)
	}
	if takeEvents(k.activity) {
		return perActivity
	}
	return looks
}

func (k *keyboard) modes() (modes *unix.Termios, err error) {
	err = rawfd.Use(k.master, func(fd int) error {
		modes, err = unix.IoctlGetTermios(fd, unix.TCGETS)
		return err
	})
	return modes, err
}

// press types keys, and reports whether the pty is still there.
func (k *keyboard) press(keys []byte) bool {
	if len(keys) == 0 {
		return true
	}
	modes, err := k.modes()
	if err != nil {
		return false
	}
	if key := modes.Cc[unix.VINTR]; k.activity >= 0 && modes.Lflag&unix.ISIG != 0 && key != 0 && bytes.IndexByte(keys, key) >= 0 {
		k.interrupted.Store(true)
	}
	if modes.Lflag&unix.ECHO != 0 {
		k.echo.expect(keys)
	}
	_, err = k.master.Write(keys)
	return err == nil
}

// endInput types Ctrl-D. Within a line, the first one only ends that line.
func (k *keyboard) endInput(midLine bool) {
	if modes, err := k.modes(); err == nil {
		keys := []byte{modes.Cc[unix.VEOF]}
		if midLine {
			keys = append(keys, keys...)
		}
		k.press(keys)
	}
}

// stopReading leaves further keys to the shell. Only the terminal's output stays
// raw, for what is still on its way, so that Ctrl-C can end a wait for that.
func (k *keyboard) stopReading() {
	k.locked(func() {
		k.stopped = true
		k.signal()
		if k.outer != nil {
			k.outer.giveBackKeys()
		}
	})
}

// close follows stopReading and the master's Close, which between them end run,
// unless another reader of the input won a race and left it blocked.
func (k *keyboard) close() {
	k.mu.Lock()
	if k.outer != nil {
		k.outer.giveBack()
	}
	k.mu.Unlock()
	if k.done != nil {
		select {
		case <-k.done:
		case <-time.After(100 * time.Millisecond):
			go func() {
				<-k.done
				k.closeDescriptors()
			}()
			return
		}
	}
	k.closeDescriptors()
}

func (k *keyboard) closeDescriptors() {
	if k.sharing != nil {
		_ = unix.Close(k.sharing.events)
	}
	for _, fd := range []int{k.input, k.wake, k.activity} {
		if fd >= 0 {
			_ = unix.Close(fd)
		}
	}
}
