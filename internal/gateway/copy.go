package gateway

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// io.Copy would splice too, but it holds a large pipe for each direction of each connection,
// even an idle one. Past 64 MiB of pipes the kernel shrinks every new pipe of that user.
// So the gateway has a few, and holds a pipe or a buffer only while there is data in it.
const (
	maxPipes   = 16
	pipeSize   = 1 << 20
	bufferSize = 32 << 10
)

var (
	idlePipes = make(chan [2]int, maxPipes)
	pipeCount atomic.Int32
	buffers   bufferPool
)

// bufferPool is an httputil.BufferPool.
type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Get() []byte {
	if buffer, ok := p.pool.Get().(*[bufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferSize)
}

func (p *bufferPool) Put(buffer []byte) { p.pool.Put((*[bufferSize]byte)(buffer)) }

func takePipe() (pipe [2]int, ok bool) {
	select {
	case pipe = <-idlePipes:
		return pipe, true
	default:
	}
	if pipeCount.Add(1) > maxPipes || unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		pipeCount.Add(-1)
		return pipe, false
	}
	_, _ = unix.FcntlInt(uintptr(pipe[0]), unix.F_SETPIPE_SZ, pipeSize) // A smaller pipe is only slower.
	return pipe, true
}

// errCannotWrite is the error of a copy whose destination failed.
var errCannotWrite = errors.New("the destination takes no more")

// copyStream copies until from ends, which gives io.EOF, or fails. It adds the bytes to moved.
func copyStream(to, from net.Conn, moved *atomic.Int64) error {
	toTCP, plainTo := to.(*net.TCPConn)
	fromTCP, plainFrom := from.(*net.TCPConn)
	if plainTo && plainFrom {
		return copySockets(toTCP, fromTCP, moved)
	}
	buffer := buffers.Get()
	defer buffers.Put(buffer)
	for {
		n, err := from.Read(buffer)
		if err := write(to, buffer[:n], moved); err != nil {
			return err
		}
		if err != nil {
			return err
		}
	}
}

func write(to net.Conn, data []byte, moved *atomic.Int64) error {
	if len(data) == 0 {
		return nil
	}
	n, err := to.Write(data)
	if moved.Add(int64(n)); err != nil {
		return errCannotWrite
	}
	return nil
}

func copySockets(to, from *net.TCPConn, moved *atomic.Int64) error {
	source, _ := from.SyscallConn()
	sink, _ := to.SyscallConn()
	// A stream is spliced once it has filled a buffer, and for as long as it stays that fast.
	var chunk chunk
	bulk := false
	fill := func(fd uintptr) bool { return chunk.fill(int(fd), bulk) }
	for {
		if err := source.Read(fill); err != nil {
			return err
		}
		if chunk.size == 0 {
			return chunk.err
		}
		bulk = chunk.size >= bufferSize
		if err := chunk.drain(to, sink, moved); err != nil {
			return err
		}
	}
}

// A chunk is data on its way, in a buffer or else in a pipe.
type chunk struct {
	buffer []byte
	pipe   [2]int
	size   int
	// err is why a chunk of size 0 is the last.
	err error
}

// fill reads what the socket has, and reports false if that is nothing yet. An empty chunk
// holds neither a buffer nor a pipe.
func (c *chunk) fill(fd int, bulk bool) bool {
	*c = chunk{}
	if bulk {
		c.pipe, bulk = takePipe()
	}
	if bulk {
		var n int64
		n, c.err = unix.Splice(fd, nil, c.pipe[1], nil, pipeSize, unix.SPLICE_F_NONBLOCK)
		if c.size = max(int(n), 0); c.size == 0 {
			idlePipes <- c.pipe
		}
	}
	// splice also stops at urgent data, which read skips.
	if c.size == 0 && (c.err == nil || errors.Is(c.err, unix.EAGAIN)) {
		c.buffer = buffers.Get()
		c.size, c.err = unix.Read(fd, c.buffer)
		if c.size = max(c.size, 0); c.size == 0 {
			buffers.Put(c.buffer)
		}
	}
	if c.size == 0 && c.err == nil {
		c.err = io.EOF
	}
	return !errors.Is(c.err, unix.EAGAIN)
}

// drain writes the chunk, and gives back what held it.
func (c *chunk) drain(to *net.TCPConn, sink syscall.RawConn, moved *atomic.Int64) error {
	if c.buffer != nil {
		defer buffers.Put(c.buffer)
		return write(to, c.buffer[:c.size], moved)
	}
	_ = sink.Write(func(fd uintptr) bool {
		for c.size > 0 {
			n, err := unix.Splice(c.pipe[0], nil, int(fd), nil, c.size, unix.SPLICE_F_NONBLOCK)
			if err != nil {
				return !errors.Is(err, unix.EAGAIN)
			}
			c.size -= int(n)
			moved.Add(n)
		}
		return true
	})
	if c.size == 0 {
		idlePipes <- c.pipe
		return nil
	}
	_, _ = unix.Close(c.pipe[0]), unix.Close(c.pipe[1])
	pipeCount.Add(-1)
	return errCannotWrite
}
