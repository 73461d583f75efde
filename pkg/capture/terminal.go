package capture

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/pty"
	"github.com/cgrun/cgrun/internal/linux/rawfd"
)

// A Terminal is a private pty for a command that runs in a session of its own.
// What the command writes there goes to a [Sink], and an input file is typed
// on it.
//
// If the input is a terminal, the pty takes its settings and its size, and it
// is kept raw while the calling program is in the foreground, so that every
// key has its meaning on the pty. In the background it is neither read nor
// changed. Any other input is typed without echo and followed by Ctrl-D.
// [Terminal.Share] leaves the input terminal alone for as long as it can.
//
// The caller connects SIGWINCH to Resize, and job control to Suspend and
// Resume. These may be called from any goroutine, also after Finish.
type Terminal struct {
	relay    *Relay
	keyboard *keyboard
}

func isTerminal(f *os.File) bool {
	return f != nil && rawfd.Use(f, func(fd int) error {
		_, err := unix.IoctlGetTermios(fd, unix.TCGETS)
		return err
	}) == nil
}

// NewTerminal makes a pty between input and sink. Unless sink.To is a terminal,
// line ends reach the sink as the command wrote them. The caller must call
// [Terminal.Finish].
func NewTerminal(input *os.File, sink Sink) (*Terminal, error) {
	master, slave, err := pty.Open()
	if err != nil {
		return nil, fmt.Errorf("open a pty: %w", err)
	}
	screen, _ := sink.To.(*os.File)
	keys, err := newKeyboard(input, master, isTerminal(screen))
	if err != nil {
		return nil, errors.Join(err, master.Close(), slave.Close())
	}
	relay, err := newRelay(master, slave, sink)
	if err != nil {
		keys.close()
		return nil, errors.Join(err, master.Close(), slave.Close())
	}
	// A command may close its descriptors and open /dev/tty later.
	relay.held = true
	relay.echo = &keys.echo
	return &Terminal{relay: relay, keyboard: keys}, nil
}

// Share leaves the input terminal as it is, and takes a line from it only when the
// command waits for one. What the command does not read stays there for the next
// program. The terminal is raw only while the command has changed the settings of
// its pty.
//
// At other times Ctrl-C, Ctrl-\ and Ctrl-Z signal the calling program, which
// should pass them to [Terminal.Signal]. Call Share before the command starts. It
// does nothing unless the input and the Sink's To are both terminals.
func (t *Terminal) Share() error {
	k := t.keyboard
	if k.outer == nil || !k.outer.isScreen || k.sharing != nil {
		return nil
	}
	if err := k.share(t.File()); err != nil {
		return fmt.Errorf("share the terminal: %w", err)
	}
	t.relay.read, t.relay.beforeOutput = k.sharing.packets.read, k.beforeOutput
	return nil
}

// Signal sends SIGINT, SIGQUIT or SIGTSTP to the job in the pty's foreground, as
// the key for that signal would.
func (t *Terminal) Signal(sig syscall.Signal) error {
	return rawfd.Use(t.keyboard.master, func(fd int) error {
		return os.NewSyscallError("TIOCSIG", unix.IoctlSetInt(fd, unix.TIOCSIG, int(sig)))
	})
}

// File returns the command's side of the pty, which is to be its controlling
// terminal. The Terminal closes it.
func (t *Terminal) File() *os.File { return t.relay.File() }

// Start begins to relay both ways.
func (t *Terminal) Start() {
	t.keyboard.start()
	t.relay.Start()
}

// Resize gives the pty the input terminal's size. If that is a change, the
// kernel sends the command SIGWINCH.
func (t *Terminal) Resize() { t.keyboard.locked(t.keyboard.resize) }

// Suspend gives the input terminal back as it was, until [Terminal.Resume].
// First it waits briefly for output to settle, so that a full-screen program's
// last words reach the screen.
func (t *Terminal) Suspend() {
	const quiet, rounds = 25 * time.Millisecond, 20
	for range rounds {
		before := t.relay.chunks.Load()
		time.Sleep(quiet)
		if t.relay.chunks.Load() == before && !t.relay.delivering.Load() && queued(t.relay.source) == 0 {
			break
		}
	}
	t.keyboard.suspend(true)
}

// Resume takes the input terminal again, now or when the calling program next
// is in the foreground. Call it at every SIGCONT: a shell resets the terminal
// when a job stops, however it was stopped.
func (t *Terminal) Resume() { t.keyboard.suspend(false) }

// Interrupted reports whether the interrupt key, usually Ctrl-C, has raised a
// SIGINT on the pty. The caller's own process group did not get that signal.
func (t *Terminal) Interrupted() bool { return t.keyboard.interrupted.Load() }

// Finish is [Relay.Finish] for the pty, and gives the input terminal back as
// it was.
func (t *Terminal) Finish(ctx context.Context, writersBy time.Time) Ending {
	t.keyboard.stopReading()
	defer t.keyboard.close()
	return t.relay.Finish(ctx, writersBy)
}
