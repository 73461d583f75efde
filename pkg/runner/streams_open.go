package runner

import (
	"cmp"
	"context"
	"io"
	"os"
	"sync"
	"time"

	"github.com/cgrun/cgrun/pkg/capture"
	"github.com/cgrun/cgrun/pkg/report"
)

// streamSet is the standard streams of all of a run's commands.
type streamSet struct {
	p       *Process
	null    *os.File
	stdio   [][3]*os.File
	inputs  []*input
	outputs []*output
	writers []*sharedWriter
	hooks   *hooks
	clock   *capture.IdleClock

	// terminal is the main command's pty, if any; attended says that its input
	// is a terminal too, and typed that stdin goes by way of it.
	terminal        *capture.Terminal
	attended, typed bool
	paused          chan struct{}

	// stopWatching is set while the idle clock follows the payload's freezer.
	stopWatching func()
	startedAt    time.Time
	// over is closed by finish; gaveUp is why it stopped waiting for a reader.
	over   chan struct{}
	gaveUp report.Outcome

	// mu guards the rest against Suspend and Resume.
	mu                sync.Mutex
	suspended, closed bool
}

type input struct {
	command int
	feeder  *capture.Feeder
	unread  int64
	err     error
}

// A carrier is a *capture.Relay or a *capture.Terminal.
type carrier interface {
	File() *os.File
	Start()
	Finish(ctx context.Context, writersBy time.Time) capture.Ending
}

type output struct {
	carrier
	command int
	stderr  bool
	sink    capture.Sink
	ending  capture.Ending
}

// openStreams starts nothing. The caller calls close.
func openStreams(spec *Spec, p *Process) (*streamSet, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	s := &streamSet{p: p, null: null, hooks: newHooks(), over: make(chan struct{}), paused: make(chan struct{}, 1)}
	s.clock = capture.NewIdleClock(spec.IdleTimeout, func() { p.end(report.IdleTimeout) })
	for i, command := range spec.commands() {
		if err := s.open(i, &command.Streams); err != nil {
			s.close()
			return nil, err
		}
	}
	return s, nil
}

// files returns command i's descriptors 0 to 2, and its controlling terminal.
func (s *streamSet) files(i int) (stdio [3]*os.File, terminal *os.File) {
	if i == 0 && s.terminal != nil {
		terminal = s.terminal.File()
	}
	return s.stdio[i], terminal
}

func (s *streamSet) open(i int, streams *Streams) error {
	stdin, err := s.openInput(i, streams.Stdin)
	if err != nil {
		return err
	}
	if i == 0 {
		if stdin, err = s.openTerminal(stdin, streams.Stdout); err != nil {
			return err
		}
	}
	stdout, err := s.openOutput(i, false, streams.Stdout)
	if err != nil {
		return err
	}
	// One pipe keeps the order of the two streams, where nothing tells them apart.
	stderr := stdout
	if _, isFile := streams.Stderr.(*os.File); s.itemised() || !sameDestination(streams.Stdout, streams.Stderr) || isFile && !s.watched(i) {
		stderr, err = s.openOutput(i, true, streams.Stderr)
	}
	s.stdio = append(s.stdio, [3]*os.File{stdin, stdout, stderr})
	return err
}

func (s *streamSet) openInput(i int, from io.Reader) (*os.File, error) {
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
	return feeder.File(), s.handOver(feeder.File())
}

// openTerminal opens the main command's pty, if it is to have one, and returns
// its standard input.
func (s *streamSet) openTerminal(stdin *os.File, to io.Writer) (*os.File, error) {
	spec := s.p.spec
	if spec.Terminal == TerminalNever {
		return stdin, nil
	}
	screen, _ := to.(*os.File)
	hasKeys, hasScreen := terminalDevice(stdin) != 0, terminalDevice(screen) != 0
	if spec.Terminal == TerminalAuto && (!hasKeys || !hasScreen || spec.WaitAll) {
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
	terminal, err := capture.NewTerminal(keys, out.sink)
	if err != nil {
		return nil, &report.Error{Cause: "cannot give the command a terminal: " + err.Error(), Remedy: "use --tty=never"}
	}
	s.terminal, s.attended = terminal, hasKeys || hasScreen
	if s.typed = keys == stdin; s.typed {
		stdin = terminal.File()
	}
	return stdin, s.add(out, terminal)
}

func (s *streamSet) openOutput(i int, stderr bool, to io.Writer) (*os.File, error) {
	// The caller's terminal is raw meanwhile, so all that is bound for it goes
	// by way of the pty.
	if s.terminal != nil && (i == 0 && !stderr || sameDestination(to, s.p.spec.Stdout)) {
		return s.terminal.File(), nil
	}
	if file, ok := to.(*os.File); ok && !s.watched(i) {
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
	return relay.File(), s.add(out, relay)
}

func (s *streamSet) add(out *output, by carrier) error {
	out.carrier = by
	s.outputs = append(s.outputs, out)
	return s.handOver(by.File())
}

// handOver lets a command of another user reopen its stream as /dev/stdout.
func (s *streamSet) handOver(file *os.File) error {
	if user := s.p.spec.User; user != nil && os.Geteuid() == 0 {
		return file.Chown(user.UID, -1)
	}
	return nil
}

// keepsAll reports whether streams that have a writer are captured too.
func (s *streamSet) keepsAll() bool { return s.p.spec.Capture > 0 || s.p.spec.StopOnOverflow }

// itemised reports whether every stream must be seen, and seen apart.
func (s *streamSet) itemised() bool { return s.keepsAll() || s.p.spec.OnChunk != nil }

// watched reports whether command i's output must pass through this process.
func (s *streamSet) watched(i int) bool {
	return s.itemised() || i == 0 && (s.p.spec.IdleTimeout > 0 || s.p.spec.OnActivity != nil)
}

func (s *streamSet) newOutput(i int, stderr bool, to io.Writer) (out *output, err error) {
	spec := s.p.spec
	out = &output{command: i, stderr: stderr, sink: capture.Sink{To: s.share(to), OnChunk: s.hook(i, stderr)}}
	if i == 0 {
		out.sink.Clock = s.clock
	}
	if spec.StopOnOverflow {
		out.sink.OnOverflow = func() { s.p.end(report.OutputLimit) }
	}
	if to == nil || s.keepsAll() {
		out.sink.Keep, err = capture.NewBuffer(cmp.Or(spec.Capture, capture.DefaultLimit))
	}
	return out, err
}
