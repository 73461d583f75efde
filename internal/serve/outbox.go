package serve

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/cgrun/cgrun/internal/jsonin"
	"github.com/cgrun/cgrun/internal/jsonout"
	"github.com/cgrun/cgrun/pkg/report"
)

const (
	// maxBacklog is how many bytes may wait for the client before no more work is begun.
	maxBacklog = 64 << 20
	// overhead is about what a request, a response or a report costs besides its text.
	overhead = 8 << 10
)

// A result writes the JSON of a response's result.
type result struct {
	// size is how much memory it holds.
	size  int
	write func(io.Writer) error
	// started is the run or step that the request has begun, if that goes on after the response.
	started *entry
}

func resultOf[T any](v T) result {
	return result{write: func(w io.Writer) error {
		encoded, err := jsonout.Compact(v)
		if err == nil {
			_, err = w.Write(encoded)
		}
		return err
	}}
}

func startedResult[T any](started *entry, v T) result {
	r := resultOf(v)
	r.started = started
	return r
}

func emptyResult() result { return resultOf(struct{}{}) }

func reportResult(r *report.Report) result {
	return result{size: sizeOf(r), write: func(w io.Writer) error { return jsonout.WriteExactReport(w, r) }}
}

// sizeOf counts the parts of a report that can be large.
func sizeOf(r *report.Report) int {
	size := len(r.Stdout.String()) + len(r.Stderr.String())
	for _, arg := range r.Command {
		size += len(arg)
	}
	if r.Steps != nil {
		size += len(r.Steps.Listed) * overhead / 4
	}
	return size
}

// outbox writes messages to the client, one whole line at a time. It has no queue: whoever
// sends waits until the message is written, so a client that reads slowly slows its steps.
type outbox struct {
	// failed is called when a write fails.
	failed func(error)
	// written grows whenever the client takes something.
	written atomic.Int64

	writing sync.Mutex
	to      *bufio.Writer

	mu      sync.Mutex
	backlog int
	// room is nil while the backlog is within its bound, and is closed when it is so again.
	room chan struct{}
}

func newOutbox(to io.Writer, failed func(error)) *outbox {
	o := &outbox{failed: failed}
	o.to = bufio.NewWriterSize(countingWriter{to, &o.written}, 32<<10)
	return o
}

type countingWriter struct {
	io.Writer
	total *atomic.Int64
}

func (w countingWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	w.total.Add(int64(n))
	return n, err
}

// respond answers a request with its result or, if err is not nil, with that.
func (o *outbox) respond(id jsonin.Value, r result, err error) {
	if id == nil {
		return
	}
	key := "result"
	if err != nil {
		refusal := explain(err)
		key, r = "error", resultOf(refusal)
		r.size = 2*len(refusal.Message) + len(refusal.Data.Key)
	}
	o.addToBacklog(r.size + overhead)
	defer o.addToBacklog(-r.size - overhead)
	_ = o.send(func(w *bufio.Writer) error {
		fmt.Fprintf(w, `"id":%s,%q:`, id, key)
		return r.write(w)
	})
}

// output passes on what a step has written to one of its streams.
func (o *outbox) output(step, stream string, data []byte) error {
	return o.send(func(w *bufio.Writer) error {
		fmt.Fprintf(w, `"method":"output","params":{"step":%q,"stream":%q,"data":`, step, stream)
		_, err := w.Write(append(jsonout.AppendBytes(w.AvailableBuffer(), data), '}'))
		return err
	})
}

func (o *outbox) send(writeMembers func(*bufio.Writer) error) error {
	o.writing.Lock()
	defer o.writing.Unlock()
	// The writer keeps its first error for Flush.
	_, _ = o.to.WriteString(`{"jsonrpc":"2.0",`)
	err := writeMembers(o.to)
	if err == nil {
		_, _ = o.to.WriteString("}\n")
		err = o.to.Flush()
	}
	if err != nil {
		o.failed(err)
	}
	return err
}

func (o *outbox) addToBacklog(size int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.backlog += size
	switch full := o.backlog > maxBacklog; {
	case full && o.room == nil:
		o.room = make(chan struct{})
	case !full && o.room != nil:
		close(o.room)
		o.room = nil
	}
}

// full returns nil if the backlog is within its bound, and otherwise a channel that is
// closed once it is.
func (o *outbox) full() <-chan struct{} {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.room
}

// waitForRoom returns when the backlog is within its bound, or ctx has ended.
func (o *outbox) waitForRoom(ctx context.Context) {
	if room := o.full(); room != nil {
		select {
		case <-room:
		case <-ctx.Done():
		}
	}
}
