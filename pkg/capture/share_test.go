package capture_test

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/pkg/capture"
)

// shared starts script on a pty that shares the desk's terminal. The function that
// it returns waits for the script to end.
func (d desk) shared(script string) (term *capture.Terminal, wait func()) {
	term, err := capture.NewTerminal(d.tty, capture.Sink{To: d.tty})
	must.Do(d.T, err)
	must.Do(d.T, term.Share())
	cmd := exec.CommandContext(d.Context(), "sh", "-c", script)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = term.File(), term.File(), term.File()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	must.Do(d.T, cmd.Start())
	term.Start()
	return term, func() {
		defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait()
		if end := term.Finish(d.Context(), time.Now().Add(patience)); end != (capture.Ending{}) {
			d.Errorf("ending = %+v", end)
		}
	}
}

// readUntil returns what the screen gets, up to and including end.
func (d desk) readUntil(end string) string {
	defer time.AfterFunc(patience, func() { _, _ = d.tty.WriteString("[timed out]" + end) }).Stop()
	var screen strings.Builder
	for b := make([]byte, 1); !strings.HasSuffix(screen.String(), end); screen.Write(b) {
		_, err := d.keys.Read(b)
		must.Do(d.T, err)
	}
	return screen.String()
}

func TestASharedTerminalShowsWhatABareCommandWould(t *testing.T) {
	for name, c := range map[string]struct{ script, keys, screen string }{
		"a line":             {`read x; echo "[$x]"`, "one\r", "one\r\n[one]\r\n"},
		"an edited line":     {`read x; echo "[$x]"`, "ox\x7fne\r", "ox\b \bne\r\n[one]\r\n"},
		"the same text back": {`head -n 1`, "one\r", "one\r\none\r\n"},
		"a quoted Ctrl-U":    {`head -n 1 | od -An -c`, "a\x16\x15\r", "a^\b^U\r\n   a 025  \\n\r\n"},
		"ends of file":       {`a=$(cat); b=$(cat); echo "[$a|$b]"`, "x\r\x04y\x04\x04", "x\r\ny[x|y]\r\n"},
		"the command's CR":   {`printf 'a\r\nb\rc\n'`, "", "a\r\r\nb\rc\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDesk(t)
			before := d.modes()
			d.press(c.keys)
			_, wait := d.shared(c.script + "; printf end")
			if d.modes() != before {
				t.Error("the terminal's settings have changed")
			}
			if got := d.readUntil("end"); got != c.screen+"end" {
				t.Errorf("the screen shows %q, want %q", got, c.screen+"end")
			}
			wait()
		})
	}
}

func TestASharedTerminalKeepsWhatTheCommandDoesNotRead(t *testing.T) {
	d := newDesk(t)
	d.press("for the command\rfor the shell\r")
	term, wait := d.shared(`read x; echo "[$x]"; exec sleep 600`)
	d.readUntil("[for the command]")
	must.Do(t, term.Signal(syscall.SIGINT))
	wait()
	d.press("later\r")
	line := make([]byte, 100)
	if n, _ := d.tty.Read(line); string(line[:n]) != "for the shell\n" {
		t.Errorf("the shell read %q", line[:n])
	}
}

func TestASharedTerminalStopsEchoingBeforeAPasswordPrompt(t *testing.T) {
	d := newDesk(t)
	before := d.modes()
	_, wait := d.shared(`stty -echo; printf password:; read x; printf "${#x} letters"`)
	d.readUntil("password:")
	d.press("hunter2\r")
	if got := d.readUntil("letters"); got != "7 letters" {
		t.Errorf("the screen shows %q", got)
	}
	if wait(); d.modes() != before {
		t.Error("Finish did not restore the terminal")
	}
}
