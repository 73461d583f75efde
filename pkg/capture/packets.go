package capture

import (
	"sync"

	"golang.org/x/sys/unix"
)

// A packetReader reads a pty's master in packet mode, in which the kernel also
// says when the command discards its unread input. Programs do that before they
// ask for a password or a confirmation.
type packetReader struct {
	// onFlush is called when read has met such a notice.
	onFlush func()

	mu      sync.Mutex
	flushed bool
}

// read is unix.Read for the command's output alone.
func (p *packetReader) read(master int, buf []byte) ([]byte, error) {
	for {
		p.mu.Lock()
		n, err := unix.Read(master, buf)
		flushed := n > 0 && buf[0]&unix.TIOCPKT_FLUSHREAD != 0
		p.flushed = p.flushed || flushed
		p.mu.Unlock()
		switch {
		case n <= 0:
			return nil, err
		case n > 1:
			return buf[1:n], nil
		case flushed:
			p.onFlush()
		}
	}
}

// takeFlush reports whether the command has discarded its input since the last
// call. It does not depend on read, which may be waiting for a slow screen.
func (p *packetReader) takeFlush(master int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	var notice [1]byte
	if ready(master, unix.POLLPRI)&unix.POLLPRI != 0 {
		_, _ = unix.Read(master, notice[:]) // A notice comes before any output.
	}
	flushed := p.flushed || notice[0]&unix.TIOCPKT_FLUSHREAD != 0
	p.flushed = false
	return flushed
}
