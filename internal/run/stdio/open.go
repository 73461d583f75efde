package stdio

import (
	"cmp"
	"context"
	"io"
	"os"
	"time"

	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/pkg/capture"
	"github.com/cgrun/cgrun/pkg/report"
)

// input is a reader of the caller's that is fed to a command through a pipe.
type input struct {
	command int
	feeder  *capture.Feeder
	unread  int64
	err     error
}

// A carrier reads a command's output. It is a *capture.Relay or a *capture.Terminal.
type carrier interface {
	File() *os.File
	Start()
	Finish(ctx context.Context, writersBy time.Time) capture.Ending
}

// output is a stream of a command's that passes through this process.
type output struct {
	carrier
	command int
	stderr  bool
	sink    capture.Sink
	ending  capture.Ending
}

// Open makes the pipes and the pty, but reads and writes nothing yet. When a stream
// idles or overflows, the set requests stop.
func Open(options Options, deadline *budget.Deadline, stop *budget.Stop) (*Set, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	s := &Set{options: options, deadline: deadline, stop: stop, null: null, hooks: newHooks(), finished: make(chan struct{})}
	s.log.to = options.Log
	s.idle = capture.NewIdleClock(deadline.IdleTimeout, func() { stop.Request(report.IdleTimeout) })
	for i, streams := range options.Commands {
		if err := s.open(i, streams); err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

// Files returns command i's descriptors 0 to 2, and its controlling terminal if it
// has one. They stay the set's to close.
func (s *Set) Files(i int) (stdio [3]*os.File, terminal *os.File) {
	if i == 0 && s.terminal != nil {
		terminal = s.terminal.File()
	}
	return s.files[i], terminal
}

func (s *Set) open(i int, streams Streams) error {
	stdin, err := s.openInput(i, streams.Stdin)
	if err != nil {
		return err
	}
	if i == 0 {
		if stdin, err = s.openTerminal(stdin, streams); err != nil {
			return err
		}
	}
	stdout, err := s.openOutput(i, false, streams.Stdout)
	if err != nil {
		return err
	}
	// Where both streams go to one place and nothing needs to tell them apart, they
	// share a pipe, which keeps their order.
	stderr := stdout
	if _, isFile := streams.Stderr.(*os.File); s.options.separatesAll() || !sameDestination(streams.Stdout, streams.Stderr) || isFile && !s.mustRead(i) {
		stderr, err = s.openOutput(i, true, streams.Stderr)
	}
	s.files = append(s.files, [3]*os.File{stdin, stdout, stderr})
	return err
}

func (s *Set) openInput(i int, from io.Reader) (*os.File, error) {
	switch from := from.(type) {
	case nil:
		return s.null, nil
	case *os.File:
		return from, nil
	}
	feeder, err := capture.NewFeeder(from)
	if err != nil {
		return nil, err
	}
	s.inputs = append(s.inputs, &input{command: i, feeder: feeder})
	return feeder.File(), s.giveToOwner(feeder.File())
}

func (s *Set) openOutput(i int, stderr bool, to io.Writer) (*os.File, error) {
	if s.options.NoOutput {
		return s.null, nil
	}
	// The caller's terminal may be in raw mode while there is a pty, so everything that
	// is bound for it must go by way of the pty.
	if s.terminal != nil && (i == 0 && stderr == s.terminal.carriesStderr || sameDestination(to, s.terminal.screen)) {
		return s.terminal.File(), nil
	}
	if file, ok := to.(*os.File); ok && !s.mustRead(i) {
		return file, nil
	}
	out, err := s.newOutput(i, stderr, to)
	if err != nil {
		return nil, err
	}
	relay, err := capture.NewRelay(out.sink)
	if err != nil {
		return nil, err
	}
	return relay.File(), s.addOutput(out, relay)
}

func (s *Set) newOutput(i int, stderr bool, to io.Writer) (out *output, err error) {
	out = &output{command: i, stderr: stderr, sink: capture.Sink{To: s.share(to), OnChunk: s.hookFor(i, stderr)}}
	if i == 0 {
		out.sink.Clock = s.idle
	}
	if s.options.StopOnOverflow {
		out.sink.OnOverflow = func() { s.stop.Request(report.OutputLimit) }
	}
	if to == nil || s.options.capturesAll() {
		out.sink.Keep, err = capture.NewBuffer(cmp.Or(s.options.Capture, capture.DefaultLimit))
	}
	return out, err
}

func (s *Set) addOutput(out *output, by carrier) error {
	out.carrier = by
	s.outputs = append(s.outputs, out)
	return s.giveToOwner(by.File())
}

func (s *Set) giveToOwner(file *os.File) error {
	if s.options.Owner == nil {
		return nil
	}
	return file.Chown(*s.options.Owner, -1)
}

// mustRead reports whether command i's output has to pass through this process,
// even if it goes to a file.
func (s *Set) mustRead(i int) bool {
	return s.options.separatesAll() || s.options.Log != nil || i == 0 && (s.deadline.IdleTimeout > 0 || s.options.OnActivity != nil)
}
