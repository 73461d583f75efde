package serve

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/cgrun/cgrun/internal/config"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/linux/pty"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

// endOfInputKey is Ctrl-D.
const endOfInputKey = "\x04"

type terminalSize struct{ rows, columns uint16 }

// streams connects a step that was started to the client: its output to notifications, and
// the method write to its input.
//
// For a step with a terminal, the server does what a terminal emulator does. It holds the
// master of a pty, and the runner treats the slave as it would a user's terminal.
type streams struct {
	out *outbox
	// name is the step's. It is set before known is closed, which happens once the client
	// has been told it. Output waits until then.
	name  string
	known chan struct{}

	// input is nil unless write supplies the step's input.
	input io.WriteCloser
	// lastWrite is closed when the latest write is over. Only the goroutine that reads
	// the requests uses this field and inputClosed.
	lastWrite   chan struct{}
	inputClosed bool

	// master and slave are nil without a terminal. drained is closed when all that the
	// terminal showed has been passed on.
	master, slave *os.File
	drained       chan struct{}
}

func newStreams(out *outbox) *streams {
	s := &streams{out: out, known: make(chan struct{}), lastWrite: make(chan struct{})}
	close(s.lastWrite)
	return s
}

// connect gives a step its streams. Unless it fails, the caller must call close.
func (s *streams) connect(built *config.Run, size terminalSize) error {
	step := built.Step
	hasInput := step.Stdin != nil || built.Stdin == "null"
	switch {
	case step.Detach:
	case step.Terminal == runner.TerminalAlways && hasInput:
		return refuseKey(report.CodeInvalid, "tty", "a terminal's input is what is typed on it", `use the method write, not "input" or "stdin"`)
	case step.Terminal == runner.TerminalAlways:
		if err := s.openTerminal(size); err != nil {
			return fault.Tag(report.CodeUnavailable, fault.Terminal, fmt.Errorf("cannot give the command a terminal: %w", err))
		}
		step.Streams = runner.Streams{Stdin: s.slave, Stdout: s.slave, Stderr: s.slave}
	default:
		if !hasInput {
			step.Stdin, s.input = io.Pipe()
		}
		if !step.Strict {
			step.Stdout, step.Stderr = &notifier{s, "stdout"}, &notifier{s, "stderr"}
		}
	}
	return nil
}

func (s *streams) openTerminal(size terminalSize) error {
	master, slave, err := pty.Open()
	if err != nil {
		return err
	}
	if err := pty.SetSize(master, size.rows, size.columns); err != nil {
		return errors.Join(err, master.Close(), slave.Close())
	}
	s.master, s.slave, s.input, s.drained = master, slave, master, make(chan struct{})
	go func() {
		defer close(s.drained)
		// The read fails once the slave is closed and nothing is left.
		_, _ = io.Copy(&notifier{s, "stdout"}, s.master)
	}()
	return nil
}

// start is called when the step has its name, and announced when the client has heard it.
func (s *streams) start(name string) { s.name = name }
func (s *streams) announced()        { close(s.known) }

// notifier sends what is written to it as output notifications.
type notifier struct {
	streams *streams
	stream  string
}

func (n *notifier) Write(data []byte) (int, error) {
	<-n.streams.known
	if n.streams.out.output(n.streams.name, n.stream, data) != nil {
		return 0, io.ErrClosedPipe
	}
	return len(data), nil
}

// queueWrite takes the next place among the step's writes. The function that it returns
// waits for the earlier ones, and then until the step's input has taken the data.
func (s *streams) queueWrite(data string, thenClose bool) func() error {
	if s.input == nil || s.inputClosed {
		return func() error {
			return refuseKey(report.CodeInvalid, "step", "the input of step "+s.name+" is closed, or does not come from the method write", "")
		}
	}
	if thenClose && s.master != nil {
		// A terminal stays open, as it does for a user who presses that key.
		data, thenClose = data+endOfInputKey, false
	}
	earlier, done := s.lastWrite, make(chan struct{})
	s.lastWrite, s.inputClosed = done, thenClose
	return func() (err error) {
		defer close(done)
		if <-earlier; data != "" {
			_, err = io.WriteString(s.input, data)
		}
		if err != nil {
			return errStepEnded(s.name)
		}
		if thenClose {
			return s.input.Close()
		}
		return nil
	}
}

func (s *streams) resize(size terminalSize) error {
	if s.master == nil {
		return refuseKey(report.CodeInvalid, "step", "step "+s.name+" has no terminal", `start it with "tty": true`)
	}
	if pty.SetSize(s.master, size.rows, size.columns) != nil {
		return errStepEnded(s.name)
	}
	return nil
}

// close ends the streams of a step that is over. It first waits until the client has taken
// what is left on the terminal, or until giveUp is closed.
func (s *streams) close(giveUp <-chan struct{}) {
	if s.master != nil {
		_ = s.slave.Close()
		select {
		case <-s.drained:
		case <-giveUp:
		}
	}
	if s.input != nil {
		_ = s.input.Close()
	}
}
