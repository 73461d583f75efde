package step

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/channel"
	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/internal/linux/rawfd"
	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/pkg/capture"
	"github.com/cgrun/cgrun/pkg/report"
)

// output carries the output that a step writes when it has no client: all of a detached
// step's, and what a step's kept leftovers write. Both go to the step's log. Its methods
// accept nil, for a step that needs neither.
type output struct {
	log *lazyLog
	// commandEnds are this process's copies of the pipes that the command writes to.
	commandEnds []*os.File

	// relay and idle are a detached step's.
	relay *capture.Relay
	idle  *capture.IdleClock
	// forwarders are those of a step that keeps its leftovers.
	forwarders []*forwarder
}

// openOutput replaces descriptors 1 and 2 in files, where the step needs that.
func (s *Step) openOutput(files map[int]*os.File) (o *output, err error) {
	if !s.spec.Detach && !s.spec.KeepLeftovers {
		return nil, nil
	}
	o = &output{log: &lazyLog{open: func() io.WriteCloser { return s.table.run.OpenLog(s.number) }}}
	if s.spec.Detach {
		o.idle = capture.NewIdleClock(s.spec.Time.IdleTimeout, func() { s.Stop(report.IdleTimeout) })
		var to io.Writer = o.log
		if s.caller.Output != nil {
			to = io.MultiWriter(s.caller.Output, o.log)
		}
		if o.relay, err = capture.NewRelay(capture.Sink{To: to, Clock: o.idle}); err != nil {
			return nil, err
		}
		// The log must exist by the time that the client prints the step's name.
		_, _ = o.log.Write(nil)
		files[1], files[2] = o.relay.File(), o.relay.File()
		return o, s.giveToUser(o.relay.File())
	}
	var previous os.FileInfo
	for fd := 1; fd <= 2; fd++ {
		// A file or a terminal outlasts the client, so the leftovers can go on using it.
		info, err := files[fd].Stat()
		if err != nil || info.Mode()&(os.ModeNamedPipe|os.ModeSocket) == 0 {
			continue
		}
		if previous != nil && os.SameFile(previous, info) {
			files[2] = files[1]
			break
		}
		forwarder, commandEnd, err := newForwarder(files[fd], o.log)
		if err != nil {
			return o, err
		}
		o.forwarders, o.commandEnds = append(o.forwarders, forwarder), append(o.commandEnds, commandEnd)
		previous, files[fd] = info, commandEnd
		if err := s.giveToUser(commandEnd); err != nil {
			return o, err
		}
	}
	return o, nil
}

// giveToUser lets a command of another user's reopen its pipe as /dev/stdout.
func (s *Step) giveToUser(pipe *os.File) error {
	if uid := s.table.run.UID; uid != os.Geteuid() {
		return pipe.Chown(uid, -1)
	}
	return nil
}

// handedOver closes the ends that the command has by now.
func (o *output) handedOver() {
	if o != nil {
		fdpass.CloseAll(o.commandEnds)
	}
}

func (o *output) start() {
	if o != nil && o.relay != nil {
		o.relay.Start()
		o.idle.Start()
	}
}

// keepRest has the client's streams end after what has been written so far.
func (o *output) keepRest() {
	for _, f := range o.forwarders {
		f.cut()
	}
}

// finish adds to r whether some process outside the step still holds a detached step's pipe.
func (o *output) finish(r *report.Report) {
	if o != nil && o.relay != nil {
		r.LastActivityAt = o.idle.LastActivity()
	}
	r.Cleanup.CaptureAbandoned = o.close()
}

func (o *output) close() (stillWritten bool) {
	if o == nil {
		return false
	}
	o.handedOver()
	ctx, cancel := context.WithTimeout(context.Background(), budget.ForceTime)
	defer cancel()
	if o.relay != nil {
		o.idle.Stop()
		end, _ := ctx.Deadline()
		stillWritten = o.relay.Finish(ctx, end).Abandoned
	}
	for _, f := range o.forwarders {
		stillWritten = f.finishLog(ctx) || stillWritten
	}
	o.log.close()
	return stillWritten
}

// A forwarder stands between a command and a pipe of its client's, until it is cut. From
// then on it writes to the log, so that the client sees the end of its stream, and the
// command's leftovers get no SIGPIPE.
type forwarder struct {
	source *os.File
	// logging is closed when the client has had all that it will get, and done at the
	// end of the stream.
	logging, done chan struct{}
}

func newForwarder(client *os.File, log io.Writer) (*forwarder, *os.File, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, os.NewSyscallError("pipe2", err)
	}
	_ = unix.SetNonblock(ends[0], true)
	f := &forwarder{source: os.NewFile(uintptr(ends[0]), "pipe"), logging: make(chan struct{}), done: make(chan struct{})}
	commandEnd := os.NewFile(uintptr(ends[1]), "pipe")
	fd, err := unix.FcntlInt(client.Fd(), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		fdpass.CloseAll([]*os.File{f.source, commandEnd})
		return nil, nil, os.NewSyscallError("fcntl", err)
	}
	go f.forward(os.NewFile(uintptr(fd), "pipe"), log)
	return f, commandEnd, nil
}

func (f *forwarder) forward(client *os.File, log io.Writer) {
	defer close(f.done)
	defer f.source.Close()
	// The wrappers hide the files' own copying methods, which take no notice of deadlines.
	source, buffer := struct{ io.Reader }{f.source}, make([]byte, 32<<10)
	_, err := io.CopyBuffer(struct{ io.Writer }{client}, source, buffer)
	wasCut := errors.Is(err, os.ErrDeadlineExceeded)
	if wasCut {
		_ = f.source.SetReadDeadline(time.Time{})
		_, _ = io.CopyBuffer(struct{ io.Writer }{client}, io.LimitReader(source, f.queued()), buffer)
	}
	_ = client.Close()
	close(f.logging)
	if wasCut {
		_, _ = io.CopyBuffer(log, source, buffer)
	}
}

func (f *forwarder) queued() int64 {
	count, _ := rawfd.Ioctl(f.source, unix.TIOCINQ) // A closed pipe holds nothing.
	return int64(count)
}

func (f *forwarder) cut() { _ = f.source.SetReadDeadline(time.Unix(1, 0)) }

// finishLog waits for the last output to reach the log, and reports whether the pipe still
// has a writer. A forwarder that still serves its client is left to that client, which
// finds such a writer by itself.
func (f *forwarder) finishLog(ctx context.Context) (stillWritten bool) {
	if !channel.IsClosed(f.logging) {
		return false
	}
	select {
	case <-f.done:
		return false
	case <-ctx.Done():
		_ = f.source.Close()
		return true
	}
}

// lazyLog opens a step's log at the first write, since most steps never need one.
type lazyLog struct {
	open func() io.WriteCloser

	mu     sync.Mutex
	log    io.WriteCloser
	closed bool
}

func (l *lazyLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return len(p), nil
	}
	if l.log == nil {
		l.log = l.open()
	}
	return l.log.Write(p)
}

func (l *lazyLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed = true; l.log != nil {
		_ = l.log.Close()
	}
}
