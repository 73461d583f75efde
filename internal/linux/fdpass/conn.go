// Package fdpass carries typed messages, with descriptors, between cgrun's own
// processes. A frame is a four-byte length and that much of package wire's.
package fdpass

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/rawfd"
	"github.com/cgrun/cgrun/internal/wire"
)

const (
	// MaxMessage bounds a message. The kernel allows a command 6 MiB of
	// arguments and environment at most.
	MaxMessage = 64 << 20
	// SendTimeout bounds a Send to a peer that does not read.
	SendTimeout = 5 * time.Second

	headerSize = 4
	// maxRights is the kernel's SCM_MAX_FD.
	maxRights = 253
)

// ErrTooLarge is wrapped by Receive for a message over the limit.
var ErrTooLarge = errors.New("the message is too large")

// Conn sends Out and receives In. Any goroutine may send; one at a time may
// receive.
type Conn[Out, In any] struct {
	file *os.File
	raw  syscall.RawConn

	sending sync.Mutex
	// maxBytes and maxFiles bound a message that is received. Zero files is no bound.
	maxBytes, maxFiles int

	// The frame being received, which a deadline may interrupt.
	frame []byte
	have  int
	files []*os.File
}

// Pair returns a connection and the peer's end, for a child to inherit.
func Pair[Out, In any]() (*Conn[Out, In], *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	conn, err := New[Out, In](fds[0])
	if err != nil {
		_ = unix.Close(fds[1])
		return nil, nil, err
	}
	return conn, os.NewFile(uintptr(fds[1]), "private socket"), nil
}

// New takes over one end of a pair, and makes it close-on-exec.
func New[Out, In any](fd int) (*Conn[Out, In], error) {
	unix.CloseOnExec(fd)
	if err := unix.SetNonblock(fd, true); err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("private socket %d: %w", fd, err)
	}
	file := os.NewFile(uintptr(fd), "private socket")
	raw, err := file.SyscallConn()
	return &Conn[Out, In]{file: file, raw: raw, maxBytes: MaxMessage}, err
}

// FromFile is New for a socket that arrived as a file. It closes file.
func FromFile[Out, In any](file *os.File) (*Conn[Out, In], error) {
	defer file.Close()
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return nil, fmt.Errorf("private socket: %w", err)
	}
	return New[Out, In](fd)
}

// Limit bounds the messages that Receive takes, for a peer that is not trusted. A larger
// one gives ErrTooLarge. Call it before the first Receive.
func (c *Conn[Out, In]) Limit(bytes, files int) { c.maxBytes, c.maxFiles = bytes, files }

// Send sends a message with copies of files, within SendTimeout.
func (c *Conn[Out, In]) Send(message Out, files ...*os.File) error {
	return c.SendBy(time.Now().Add(SendTimeout), message, files...)
}

// SendBy is Send with a deadline. The files must stay open until it returns.
func (c *Conn[Out, In]) SendBy(deadline time.Time, message Out, files ...*os.File) error {
	body, err := wire.Encode(message)
	if err != nil {
		return err
	}
	if len(body) > MaxMessage {
		return fmt.Errorf("a message of %d bytes is over the limit of %d", len(body), MaxMessage)
	}
	fds, err := descriptors(files)
	if err != nil {
		return err
	}
	// Each batch of descriptors needs a byte of its own to travel with.
	for len(body) < len(fds)/maxRights {
		body = append(body, 0)
	}
	frame := append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)

	c.sending.Lock()
	defer c.sending.Unlock()
	var sendErr error
	push := func(fd uintptr) bool {
		for len(frame) > 0 {
			data, batch := frame, fds
			if len(fds) > maxRights {
				data, batch = frame[:1], fds[:maxRights]
			}
			var rights []byte
			if len(batch) > 0 {
				rights = unix.UnixRights(batch...)
			}
			n, err := unix.SendmsgN(int(fd), data, rights, nil, unix.MSG_NOSIGNAL)
			if err != nil {
				if errors.Is(err, unix.EAGAIN) {
					return false
				}
				sendErr = os.NewSyscallError("sendmsg", err)
				break
			}
			frame, fds = frame[n:], fds[len(batch):]
		}
		return true
	}
	// What fits at once is sent even if this process slept past the deadline.
	var done bool
	if err := c.raw.Control(func(fd uintptr) { done = push(fd) }); err != nil || done {
		return errors.Join(err, sendErr)
	}
	if err := c.file.SetWriteDeadline(deadline); err != nil {
		return err
	}
	err = c.raw.Write(push)
	return errors.Join(err, sendErr)
}

// descriptors avoids File.Fd, which would make the files blocking.
func descriptors(files []*os.File) ([]int, error) {
	fds := make([]int, len(files))
	for i, file := range files {
		if err := rawfd.Use(file, func(fd int) error { fds[i] = fd; return nil }); err != nil {
			return nil, fmt.Errorf("pass a descriptor: %w", err)
		}
	}
	return fds, nil
}

// SetDeadline bounds Receive, including one that is waiting. Zero is no bound.
func (c *Conn[Out, In]) SetDeadline(deadline time.Time) { _ = c.file.SetReadDeadline(deadline) }

// Receive returns the next message and its files, which the caller closes. It
// gives io.EOF when the peer is gone, and os.ErrDeadlineExceeded only if no
// whole message is waiting.
func (c *Conn[Out, In]) Receive() (message In, files []*os.File, err error) {
	var pullErr error
	readFrame := func(fd uintptr) bool {
		pullErr = c.readFrame(int(fd))
		return !errors.Is(pullErr, unix.EAGAIN)
	}
	err = c.raw.Read(readFrame)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		_ = c.raw.Control(func(fd uintptr) {
			if readFrame(fd) {
				err = nil
			}
		})
	}
	if err != nil {
		return message, nil, err
	}
	frame, files := c.frame, c.files
	c.frame, c.have, c.files = nil, 0, nil
	if err = pullErr; err == nil {
		message, err = wire.Decode[In](frame[headerSize:])
	}
	if err != nil {
		CloseAll(files)
		return message, nil, err
	}
	return message, files, nil
}

// readFrame completes the frame. It never reads past the frame's end, so every
// descriptor that arrives is this frame's.
func (c *Conn[Out, In]) readFrame(fd int) error {
	if c.frame == nil {
		c.frame = make([]byte, headerSize)
	}
	control := make([]byte, unix.CmsgSpace(4*maxRights))
	for c.have < len(c.frame) {
		n, controlSize, flags, _, err := unix.Recvmsg(fd, c.frame[c.have:], control, unix.MSG_CMSG_CLOEXEC)
		// A peer that dies with unread messages resets the connection.
		if errors.Is(err, unix.ECONNRESET) || err == nil && n == 0 {
			return io.EOF
		}
		if err != nil {
			return os.NewSyscallError("recvmsg", err)
		}
		if err := c.keepFiles(control[:controlSize]); err != nil {
			return err
		}
		if c.maxFiles > 0 && len(c.files) > c.maxFiles {
			return fmt.Errorf("%w: it has more than %d descriptors", ErrTooLarge, c.maxFiles)
		}
		if flags&unix.MSG_CTRUNC != 0 {
			return fmt.Errorf("receive descriptors: %w", unix.EMFILE)
		}
		if c.have += n; c.have == headerSize {
			size := binary.BigEndian.Uint32(c.frame)
			if int(size) > c.maxBytes {
				return fmt.Errorf("%w: %d bytes are over the limit of %d", ErrTooLarge, size, c.maxBytes)
			}
			c.frame = append(c.frame, make([]byte, size)...)
		}
	}
	return nil
}

func (c *Conn[Out, In]) keepFiles(control []byte) error {
	messages, err := unix.ParseSocketControlMessage(control)
	if err != nil {
		return err
	}
	for i := range messages {
		fds, err := unix.ParseUnixRights(&messages[i])
		if err != nil {
			return err
		}
		for _, fd := range fds {
			c.files = append(c.files, os.NewFile(uintptr(fd), "passed descriptor"))
		}
	}
	return nil
}

// DropPartial closes the files of a message that was only partly received. The goroutine
// that receives calls it when it gives up on the connection.
func (c *Conn[Out, In]) DropPartial() {
	CloseAll(c.files)
	c.frame, c.have, c.files = nil, 0, nil
}

// Close ends the connection, and a Receive that is waiting.
func (c *Conn[Out, In]) Close() error { return c.file.Close() }

// CloseAll closes files that were only passed along, so had nothing written.
func CloseAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
