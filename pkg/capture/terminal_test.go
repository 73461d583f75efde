package capture_test

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/pkg/capture"
)

// A desk is the caller's terminal, with the test as the person at it.
type desk struct {
	*testing.T
	keys, tty *os.File
}

func newDesk(t *testing.T) desk {
	keys, tty, err := pty.Open()
	must.Do(t, err)
	t.Cleanup(func() { _, _ = keys.Close(), tty.Close() })
	must.Do(t, pty.Setsize(keys, &pty.Winsize{Rows: 30, Cols: 100}))
	return desk{t, keys, tty}
}

func (d desk) press(keys string) {
	_, err := d.keys.WriteString(keys)
	must.Do(d.T, err)
}

func (d desk) modes() unix.Termios {
	modes, err := unix.IoctlGetTermios(int(d.tty.Fd()), unix.TCGETS)
	must.Do(d.T, err)
	return *modes
}

// onTerminal starts script on a new pty; wait returns all that appeared there.
func onTerminal(t *testing.T, input *os.File, to io.Writer, script string) (term *capture.Terminal, wait func() string) {
	keep := buffer(t, capture.DefaultLimit)
	term, err := capture.NewTerminal(input, capture.Sink{Keep: keep, To: to})
	must.Do(t, err)
	cmd := exec.CommandContext(t.Context(), "sh", "-c", script)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = term.File(), term.File(), term.File()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	must.Do(t, cmd.Start())
	term.Start()
	return term, func() string {
		defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait()
		if end := term.Finish(t.Context(), time.Now().Add(patience)); end != (capture.Ending{}) {
			t.Errorf("ending = %+v", end)
		}
		return keep.Output().Text
	}
}

func TestTerminalIsRawOnlyWhileItIsLent(t *testing.T) {
	d := newDesk(t)
	before := d.modes()
	term, wait := onTerminal(t, d.tty, d.tty, "stty -echo; read x")
	raw := d.modes()
	if raw.Lflag&(unix.ICANON|unix.ISIG|unix.ECHO) != 0 || raw.Oflag&unix.OPOST != 0 {
		t.Errorf("not raw: %+v", raw)
	}
	if term.Suspend(); d.modes() != before {
		t.Error("Suspend did not restore the terminal")
	}
	for range 2 { // A second Resume must not take raw for the caller's settings.
		if term.Resume(); d.modes() != raw {
			t.Error("Resume did not take the terminal")
		}
	}
	d.press("\r")
	if wait(); d.modes() != before {
		t.Error("Finish did not restore the terminal")
	}
	if term.Resume(); d.modes() != before {
		t.Error("Resume took the terminal after Finish")
	}
	d.press("for the shell\n")
	line := make([]byte, 100)
	if n, _ := d.tty.Read(line); string(line[:n]) != "for the shell\n" {
		t.Errorf("the shell read %q", line[:n])
	}
}

func TestKeysAreGivenBackBeforeTheWaitForASlowReader(t *testing.T) {
	d := newDesk(t)
	before := d.modes()
	// Ctrl-S: the screen takes nothing until it is let go.
	must.Do(t, unix.IoctlSetInt(int(d.tty.Fd()), unix.TCXONC, unix.TCOOFF))
	_, wait := onTerminal(t, d.tty, d.tty, "echo last")
	finished := make(chan string)
	go func() { finished <- wait() }()

	// Output that is still to come has its line ends already.
	want := before
	want.Oflag &^= unix.OPOST
	for deadline := time.Now().Add(patience); d.modes() != want; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Errorf("while the reader is slow the terminal is %+v, want %+v", d.modes(), want)
			break
		}
	}
	d.press("for the shell\n")
	must.Do(t, unix.IoctlSetInt(int(d.tty.Fd()), unix.TCXONC, unix.TCOON))
	if got := <-finished; got != "last\r\n" || d.modes() != before {
		t.Errorf("the screen shows %q, and the terminal ends as %+v", got, d.modes())
	}
	line := make([]byte, 100)
	if n, _ := d.tty.Read(line); string(line[:n]) != "for the shell\n" {
		t.Errorf("the shell read %q", line[:n])
	}
}

func TestTypedAheadKeepsItsEndsOfFile(t *testing.T) {
	d := newDesk(t)
	d.press("one\n\x04two\x04\x04thr")
	for echo := ""; !strings.HasSuffix(echo, "thr"); {
		buf := make([]byte, 100)
		n, err := d.keys.Read(buf)
		must.Do(t, err)
		echo += string(buf[:n])
	}
	_, wait := onTerminal(t, d.tty, nil, `a=$(cat); b=$(cat); read c; echo "[$a|$b|$c]"`)
	d.press("ee\r")
	if got := wait(); !strings.HasSuffix(got, "[one|two|three]\n") {
		t.Errorf("the screen shows %q", got)
	}
}

func TestTerminalFollowsTheSize(t *testing.T) {
	d := newDesk(t)
	term, wait := onTerminal(t, d.tty, nil, "read x; stty size")
	if size, err := pty.GetsizeFull(term.File()); err != nil || size.Rows != 30 || size.Cols != 100 {
		t.Errorf("first size %+v, %v", size, err)
	}
	must.Do(t, pty.Setsize(d.keys, &pty.Winsize{Rows: 11, Cols: 77}))
	term.Resize()
	d.press("\r")
	if got := wait(); got != "\n11 77\n" || term.Interrupted() {
		t.Errorf("the screen shows %q; interrupted: %v", got, term.Interrupted())
	}
}

func TestInterruptKeyReachesTheCommand(t *testing.T) {
	d := newDesk(t)
	term, wait := onTerminal(t, d.tty, nil, "exec sleep 600")
	d.press("\x03")
	if wait(); !term.Interrupted() {
		t.Error("the interrupt was not noticed")
	}
}

func TestOtherInputIsTypedAndEnded(t *testing.T) {
	r, w := osPipe(t)
	_, _ = w.WriteString("a\nb")
	must.Do(t, w.Close())
	_, wait := onTerminal(t, r, nil, "test -t 0 && stty size && tr ab AB")
	if got := wait(); got != "24 80\nA\nB" {
		t.Errorf("the screen shows %q", got)
	}
}

func TestTerminalLosesNoOutputAtTheEnd(t *testing.T) {
	_, wait := onTerminal(t, newDesk(t).tty, nil, "exec <&- >&- 2>&-; sleep 0.1; head -c 300000 /dev/zero >/dev/tty")
	if got := wait(); len(got) != 300000 {
		t.Errorf("got %d bytes", len(got))
	}
}
