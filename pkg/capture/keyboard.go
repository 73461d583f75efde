package capture

import (
	"bytes"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A keyboard types an input file on a pty. It reads only after poll, so it can
// be stopped without O_NONBLOCK and takes no key that is meant for the shell.
type keyboard struct {
	input  int // a duplicate
	wake   int // an eventfd, signalled when the state below changes
	stir   int // an epoll of the terminal's edges, or -1
	master *os.File
	done   chan struct{} // nil until start

	interrupted atomic.Bool
	echo        echo

	mu        sync.Mutex
	outer     *outerTerminal // nil unless input is a terminal
	pending   []byte         // typed ahead
	suspended bool
	stopped   bool
}

func newKeyboard(input, master *os.File, isScreen bool) (*keyboard, error) {
	k := &keyboard{wake: -1, stir: -1, master: master}
	var err error
	if k.input, err = duplicate(input); err != nil {
		return nil, err
	}
	if isTerminal(input) {
		k.outer = &outerTerminal{fd: k.input, isScreen: isScreen}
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
		if k.stir, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
			return os.NewSyscallError("epoll_create1", err)
		}
		edges := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLOUT | unix.EPOLLET}
		if err := unix.EpollCtl(k.stir, unix.EPOLL_CTL_ADD, k.input, &edges); err != nil {
			return os.NewSyscallError("epoll_ctl", err)
		}
	}
	return control(k.master, func(fd int) error { return configure(fd, k.outer) })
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
		_ = control(k.master, func(fd int) error { return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, size) })
	}
}

// acquire reports whether the input may be read, and makes a terminal raw if so.
func (k *keyboard) acquire() bool {
	if k.suspended || k.outer != nil && !k.outer.foreground() {
		return false
	}
	if k.outer != nil && !k.outer.taken {
		k.retake()
	}
	return true
}

func (k *keyboard) retake() {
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
		case k.outer.foreground():
			k.retake()
		default:
			k.outer.taken = false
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
		var live, mine bool
		var typed []byte
		k.locked(func() {
			live, mine = true, k.acquire()
			typed, k.pending = k.pending, nil
		})
		if !live {
			return
		}
		if mine && readable && ready(k.input, unix.POLLIN) != 0 {
			n, err := unix.Read(k.input, buf)
			if n > 0 {
				typed, midLine = append(typed, buf[:n]...), buf[n-1] != '\n'
			} else if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
				k.endInput(midLine)
				return
			}
		}
		if !k.press(typed) {
			return
		}
		if readable = mine && k.await(k.input, -1); !mine {
			looks = k.awaitForeground(looks)
		}
	}
}

// await waits for a change of state or for fd, and reports whether fd is ready.
func (k *keyboard) await(fd, timeout int) bool {
	fds := []unix.PollFd{pollFor(fd, unix.POLLIN), pollFor(k.wake, unix.POLLIN)}
	_ = poll(fds, timeout) // A failure reads as nothing ready.
	if fds[1].Revents != 0 {
		_, _ = unix.Read(k.wake, make([]byte, 8))
	}
	return fds[0].Revents != 0
}

// awaitForeground returns when it is worth looking again. A shell's fg sends a
// running job no signal, but it is typed and echoed first: so each stir of the
// terminal is followed by a few looks, and a quiet terminal wakes nobody.
func (k *keyboard) awaitForeground(looks int) (left int) {
	const interval, perStir = 50, 20 // milliseconds, looks
	if looks > 0 {
		k.await(-1, interval)
		looks--
	} else {
		k.await(k.stir, -1)
	}
	if n, _ := unix.EpollWait(k.stir, make([]unix.EpollEvent, 1), 0); n > 0 {
		return perStir
	}
	return looks
}

func (k *keyboard) modes() (modes *unix.Termios, err error) {
	err = control(k.master, func(fd int) error {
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
	if key := modes.Cc[unix.VINTR]; k.stir >= 0 && modes.Lflag&unix.ISIG != 0 && key != 0 && bytes.IndexByte(keys, key) >= 0 {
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
	for _, fd := range []int{k.input, k.wake, k.stir} {
		if fd >= 0 {
			_ = unix.Close(fd)
		}
	}
}
