package capture

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
)

// A Feeder supplies a command's input through a pipe, which it closes at the
// end of the input. It reads ahead by no more than the pipe and one chunk.
type Feeder struct {
	source io.Reader
	// size is the input's length, or -1 if only reading it would tell.
	size int64
	pipe *os.File
	// command stays open, so that the bytes left in the pipe can be counted.
	command *os.File
	done    chan struct{} // nil until Start

	mu             sync.Mutex // held during a write, which closing pipe ends
	taken, written int64
	err            error
}

// NewFeeder makes a pipe that source will fill. The caller must call
// [Feeder.Finish].
func NewFeeder(source io.Reader) (*Feeder, error) {
	own, command, err := pipe(writeEnd)
	if err != nil {
		return nil, err
	}
	return &Feeder{source: source, size: remaining(source), pipe: own, command: command}, nil
}

func remaining(source io.Reader) int64 {
	switch source := source.(type) {
	case interface{ Len() int }:
		return int64(source.Len())
	case io.Seeker:
		at, err := source.Seek(0, io.SeekCurrent)
		if err != nil {
			return -1
		}
		end, endErr := source.Seek(0, io.SeekEnd)
		if _, err := source.Seek(at, io.SeekStart); err == nil && endErr == nil {
			return max(0, end-at)
		}
	}
	return -1
}

// File returns the end that the command reads. The Feeder closes it.
func (f *Feeder) File() *os.File { return f.command }

// Start begins to feed.
func (f *Feeder) Start() {
	f.done = make(chan struct{})
	go func() {
		defer close(f.done)
		defer f.pipe.Close()
		buf := make([]byte, chunkSize/2)
		for more := true; more; {
			n, err := f.source.Read(buf)
			more = f.write(buf[:n], err)
		}
	}()
}

// write passes on the result of one read, and reports whether to go on.
func (f *Feeder) write(chunk []byte, readErr error) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.taken += int64(len(chunk))
	n, err := f.pipe.Write(chunk)
	f.written += int64(n)
	if !errors.Is(readErr, io.EOF) {
		f.err = readErr
	}
	return readErr == nil && err == nil
}

// Finish stops feeding and releases the Feeder. Call it once, when the command
// is gone. It returns how much input the command left unread, and the source's
// failure, which the command saw as an end of file.
//
// The count covers the whole input if the source has a Len method or can seek;
// Finish then also waits, until ctx ends, for a Read in progress. Any other
// source may block for ever, so only what it has yielded is counted.
func (f *Feeder) Finish(ctx context.Context) (unread int64, err error) {
	_ = f.pipe.Close() // The end of the input may have closed it.
	if f.done != nil && f.size >= 0 {
		select {
		case <-f.done:
		case <-ctx.Done():
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	unread = max(f.size, f.taken) - f.written + int64(queued(f.command))
	return unread, errors.Join(f.err, f.command.Close())
}
