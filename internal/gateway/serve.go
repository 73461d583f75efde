package gateway

import (
	"context"
	"io"
	"net"
	"sync"
	"time"
)

const (
	maxConnections = 256
	dialWait       = 30 * time.Second
	// acceptPause is how long to hold off after a failure, as when the process
	// has run out of descriptors. No event says that one has become free.
	acceptPause = 100 * time.Millisecond
)

// serve handles l's connections until ctx ends, then closes l and all of them,
// and waits for their handlers. A connection past the limit is sent busy and
// closed.
func serve(ctx context.Context, l net.Listener, busy string, handle func(context.Context, net.Conn)) {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	defer closeWith(ctx, l)()
	slots := make(chan struct{}, maxConnections)
	for ctx.Err() == nil {
		conn, err := l.Accept()
		if err != nil {
			select {
			case <-ctx.Done():
			case <-time.After(acceptPause):
			}
			continue
		}
		select {
		case slots <- struct{}{}:
			handlers.Go(func() {
				defer closeWith(ctx, conn)()
				defer func() { <-slots }()
				handle(ctx, conn)
			})
		default:
			// A new socket's buffer is empty, so this does not block.
			_, _ = io.WriteString(conn, busy)
			_ = conn.Close()
		}
	}
}

// closeWith closes c when ctx ends or the returned function is called.
func closeWith(ctx context.Context, c io.Closer) func() {
	stop := context.AfterFunc(ctx, func() { _ = c.Close() })
	return func() {
		stop()
		_ = c.Close()
	}
}

// join copies both ways until both have ended. Each side is read through its
// reader, which may hold bytes that arrived early.
func join(a net.Conn, fromA io.Reader, b net.Conn, fromB io.Reader) {
	relay := func(to net.Conn, from io.Reader) {
		if _, err := io.Copy(to, from); err != nil {
			// Closing would reset the other side, which could then lose what was
			// already sent to it. A deadline ends the reads without that.
			_ = a.SetReadDeadline(time.Now().Add(lingerWait))
			_ = b.SetReadDeadline(time.Now().Add(lingerWait))
		}
		closeWrite(to)
	}
	var other sync.WaitGroup
	other.Go(func() { relay(a, fromB) })
	relay(b, fromA)
	other.Wait()
}

func closeWrite(c net.Conn) {
	if half, ok := c.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	} else {
		_ = c.Close()
	}
}
