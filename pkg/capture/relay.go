package capture

import (
	"context"
	"errors"
	"io"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/rawfd"
)

// chunkSize is the most that one read takes: a whole pipe of the default size.
const chunkSize = 64 << 10

// chunkBuffers spares a program that runs many short commands most of its garbage.
var chunkBuffers = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// A Sink says where a [Relay] sends what it reads. Every field is optional.
type Sink struct {
	// Keep belongs to the relay until Finish returns.
	Keep *Buffer
	// OnOverflow is called once, at the first byte over Keep's limit. It must
	// not block.
	OnOverflow func()
	// Clock is restarted by each chunk, and paused while To takes it.
	Clock *IdleClock
	// OnChunk sees each chunk before To does, and must not keep it. The clock
	// runs meanwhile, so a hook that blocks does not disarm it.
	OnChunk func([]byte)
	// To gets the output as it comes. If it fails, the relay closes the pipe,
	// which gives the command its SIGPIPE. An *os.File is duplicated, so the
	// caller may close it at once.
	To io.Writer
}

// An Ending is how a [Relay] finished.
type Ending struct {
	// Abandoned is set if some process could still write to the stream.
	Abandoned bool
	// Undelivered is set if To or OnChunk had not taken everything in time.
	// Keep has it nevertheless.
	Undelivered bool
	// Err is the failure of To, or of a read.
	Err error
}

// A Relay carries one output stream of a command to a [Sink].
type Relay struct {
	sink    Sink
	source  *os.File
	command *os.File
	// held keeps command open until Finish.
	held bool
	echo *echo // nil for a pipe
	// read takes the next chunk from source, and beforeOutput, if set, changes a
	// chunk on its way to a file.
	read         func(fd int, buf []byte) ([]byte, error)
	beforeOutput func(file int, chunk []byte) []byte
	started      bool
	done         chan struct{}
	// delivering is set from the read of a chunk until the sink has taken it.
	delivering atomic.Bool
	chunks     atomic.Int64

	// mu guards Keep and what follows. It is never held across a wait, so
	// Finish can take over from a goroutine that is stuck in a delivery.
	mu    sync.Mutex
	cut   bool
	err   error
	flood flood
}

// NewRelay makes a pipe that leads to sink. The caller must call
// [Relay.Finish].
func NewRelay(sink Sink) (*Relay, error) {
	source, command, err := pipe(readEnd)
	if err != nil {
		return nil, err
	}
	r, err := newRelay(source, command, sink)
	if err != nil {
		return nil, errors.Join(err, source.Close(), command.Close())
	}
	r.flood.possible = sink.Keep != nil && sink.To == nil && sink.OnChunk == nil
	return r, nil
}

func newRelay(source, command *os.File, sink Sink) (*Relay, error) {
	if f, ok := sink.To.(*os.File); ok {
		fd, err := duplicate(f)
		if err != nil {
			return nil, err
		}
		sink.To = outlet(fd)
	}
	r := &Relay{sink: sink, source: source, command: command, read: readChunk, done: make(chan struct{})}
	sink.Clock.addUnreadCheck(func() bool { return !r.delivering.Load() && queued(source) > 0 })
	return r, nil
}

// File returns the end that the command writes to. The Relay closes it.
func (r *Relay) File() *os.File { return r.command }

// Start begins to relay. Call it once the command has its own copy of File.
func (r *Relay) Start() {
	r.started = true
	if !r.held {
		_ = r.command.Close()
	}
	go func() {
		defer close(r.done)
		defer r.closeOutlet()
		defer r.flood.close()
		if err := r.pump(); err != nil {
			r.mu.Lock()
			defer r.mu.Unlock()
			if !r.cut {
				r.err = err
				r.drain()
				_ = r.source.Close()
			}
		}
	}()
}

func (r *Relay) closeOutlet() {
	if fd, ok := r.sink.To.(outlet); ok {
		_ = unix.Close(int(fd))
	}
}

func (r *Relay) pump() error {
	conn, err := r.source.SyscallConn()
	if err != nil {
		return err
	}
	var buf, chunk []byte
	defer func() {
		if buf != nil {
			chunkBuffers.Put((*[chunkSize]byte)(buf))
		}
	}()
	var readErr error
	read := func(fd uintptr) bool {
		if buf == nil {
			// A stream costs no memory while it is silent. Only a read shows its end:
			// poll looks for data before it looks for writers, and may miss the last.
			if ready(int(fd), unix.POLLIN) == 0 {
				return false
			}
			array, _ := chunkBuffers.Get().(*[chunkSize]byte)
			buf = array[:]
		}
		chunk, readErr = r.take(int(fd), buf)
		return !errors.Is(readErr, unix.EAGAIN)
	}
	for {
		if err := conn.Read(read); err != nil {
			return err
		}
		if len(chunk) == 0 {
			return readErr
		}
		if err := r.deliver(chunk); err != nil {
			return err
		}
		if r.flood.begun(len(chunk)) {
			if err := r.drainFlood(buf); err != nil {
				return err
			}
		}
	}
}

// take reads and records one chunk, which is empty at the end of the stream.
func (r *Relay) take(fd int, buf []byte) ([]byte, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cut {
		return nil, nil
	}
	chunk, err := r.record(fd, buf)
	r.delivering.Store(len(chunk) > 0)
	return chunk, err
}

func (r *Relay) record(fd int, buf []byte) ([]byte, error) {
	chunk, err := r.read(fd, buf)
	switch {
	case errors.Is(err, unix.EIO): // A pty's end of file.
		return nil, nil
	case len(chunk) == 0:
		return nil, os.NewSyscallError("read", err)
	}
	if !r.echo.explains(chunk) {
		r.sink.Clock.touch()
	}
	if keep := r.sink.Keep; keep != nil {
		before := keep.Overflowed()
		if _, err := keep.Write(chunk); err != nil {
			return nil, err
		}
		if !before && keep.Overflowed() && r.sink.OnOverflow != nil {
			r.sink.OnOverflow()
		}
	}
	return chunk, nil
}

func readChunk(fd int, buf []byte) ([]byte, error) {
	n, err := unix.Read(fd, buf)
	return buf[:max(n, 0)], err
}

func (r *Relay) deliver(chunk []byte) error {
	r.chunks.Add(1)
	defer r.delivering.Store(false)
	if r.sink.OnChunk != nil {
		r.sink.OnChunk(chunk)
	}
	r.mu.Lock()
	cut := r.cut
	r.mu.Unlock()
	if cut || r.sink.To == nil {
		return nil
	}
	r.sink.Clock.Pause()
	defer r.sink.Clock.Resume()
	if file, ok := r.sink.To.(outlet); ok && r.beforeOutput != nil {
		chunk = r.beforeOutput(int(file), chunk)
	}
	_, err := r.sink.To.Write(chunk)
	return err
}

// drain records what the stream holds, without delivering it, and reports
// whether there was any. A live writer cannot keep it going.
func (r *Relay) drain() (found bool) {
	_ = rawfd.Use(r.source, func(fd int) error { // A closed source holds nothing.
		buf := make([]byte, chunkSize)
		for taken := 0; taken < floodPipeSize; {
			chunk, _ := r.record(fd, buf)
			if len(chunk) == 0 {
				break
			}
			taken, found = taken+len(chunk), true
		}
		return nil
	})
	return found
}

// hungUp reports whether no process can write to the stream any more, and waits
// for that until the deadline.
func (r *Relay) hungUp(deadline time.Time) bool {
	hup := true
	_ = rawfd.Use(r.source, func(fd int) error { // Nobody writes to a closed source.
		fds := []unix.PollFd{pollFor(fd, 0)}
		err := poll(fds, int(min(max(time.Until(deadline).Milliseconds(), 0), math.MaxInt32)))
		hup = fds[0].Revents&unix.POLLHUP != 0
		return err
	})
	return hup
}

// Finish waits for the end of the stream and releases the Relay. Call it once,
// when the command is gone. If the stream still has a writer at writersBy, it
// is abandoned. The sink has until ctx ends to take the rest.
func (r *Relay) Finish(ctx context.Context, writersBy time.Time) Ending {
	_ = r.command.Close() // Start has closed it, unless it is held.
	if !r.started {
		r.closeOutlet()
		close(r.done)
	}
	patience := time.NewTimer(time.Until(writersBy))
	defer patience.Stop()
	select {
	case <-r.done:
	case <-ctx.Done():
	case <-patience.C:
		if r.hungUp(writersBy) {
			select {
			case <-r.done:
			case <-ctx.Done():
			}
		}
	}

	abandoned := !closed(r.done) && !r.hungUp(writersBy)

	r.mu.Lock()
	r.cut = true
	end := Ending{Abandoned: abandoned, Err: r.err}
	if !closed(r.done) {
		stuck := r.delivering.Load()
		end.Undelivered = (r.drain() || stuck) && (r.sink.To != nil || r.sink.OnChunk != nil)
	}
	r.mu.Unlock()
	_ = r.source.Close() // This waits for a read, which needs mu.
	return end
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
