package runner

import "io"

// Streams are a command's standard streams.
type Streams struct {
	// Stdin is /dev/null if nil. An *os.File is handed to the command, as by
	// os/exec. Any other reader is fed through a pipe, which is closed at its
	// end; the report counts what the command left unread. The run does not
	// wait for a Read that blocks, unless the reader has a Len or can seek.
	Stdin io.Reader
	// Stdout and Stderr are captured into the Result if nil. An *os.File is
	// handed to the command, unless IdleTimeout or Output needs to see what
	// passes, and may be closed once Start has returned. Any other writer gets
	// the output as it comes, one Write at a time, even if it serves several
	// streams. If it fails, the command gets SIGPIPE.
	//
	// After the command has ended by itself, the run waits for a slow writer
	// until its Timeout or a stop. It then leaves a Write that blocks behind.
	Stdout, Stderr io.Writer
}

// Output says what becomes of the commands' output.
type Output struct {
	// Capture bounds each captured stream, of which the head and the tail are
	// kept; zero is capture.DefaultLimit. If it or StopOnOverflow is set,
	// streams that have a writer are captured as well.
	Capture int64
	// StopOnOverflow ends the run, as output_limit, at the first byte over the
	// bound.
	StopOnOverflow bool
	// Strict keeps all output out of the Result and the report, unless the
	// command exits with 0, nothing overflows and the verdict is clean. It
	// cannot be combined with a writer, with Log or with OnChunk.
	Strict bool
	// Terminal says when the main command gets a pty. See [Process.Suspend]
	// for the signals that a caller on a real terminal must pass on.
	Terminal TerminalMode
	// Log, if set, gets a copy of every stream as it comes. It is called as the hooks
	// below are. If it fails, the command goes on, and the result has an error.
	Log io.Writer

	// OnActivity is called whenever the main command writes, and OnChunk with
	// the output of every command. A run's hooks are called one at a time. One
	// that panics is dropped, with a warning in the report. One that blocks
	// holds up the output but no deadline, IdleTimeout included. A hook may
	// stop the run, but must not wait for it.
	OnActivity func()
	OnChunk    func(Chunk)
}

// A Chunk is what one read of a stream gave. It may end within a character.
type Chunk struct {
	// Command is 0 for the main command, and i+1 for Sidecars[i].
	Command int
	// Stderr is false for standard output, and for all that is on a pty.
	Stderr bool
	// Data is valid until the hook returns.
	Data []byte
}

// TerminalMode says when the main command gets a pty as its controlling
// terminal. Without one it has none, since it runs in a session of its own.
type TerminalMode int

const (
	// TerminalNever gives no pty.
	TerminalNever TerminalMode = iota
	// TerminalAuto gives one if Stdin and Stdout are both terminals, but not
	// with WaitAll: the kernel hangs up a leader's group when it exits on a pty.
	TerminalAuto
	// TerminalAlways puts Stdout on a pty wherever it leads. Stdin is typed on
	// it, unless Stdout is a terminal and Stdin is not.
	TerminalAlways
	// TerminalShared is like TerminalAuto, but takes from the caller's terminal
	// only the input that the command waits for, and makes that terminal raw only
	// while the command has changed its pty's settings. At other times Ctrl-C,
	// Ctrl-\ and Ctrl-Z signal the calling program, which must catch them and call
	// [Process.SignalForeground].
	//
	// If Stdin is neither nil nor a terminal, the command still gets a pty, as its
	// /dev/tty, provided that Stdout or Stderr is the caller's controlling terminal.
	TerminalShared
)
