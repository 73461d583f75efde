// Package manager speaks to a systemd instance over its private socket.
//
// That socket needs no bus daemon, but the manager sends all of its signals to
// every connection, whether it subscribed or not. So a Conn is short-lived, has no goroutines, and
// decodes only the messages that it waits for. Every wait ends with its
// context.
package manager

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"
)

// The fixed part of a D-Bus message's header.
const (
	headerSize     = 16
	typeOffset     = 1
	bodySizeOffset = 4
	serialOffset   = 8
	fieldsOffset   = 12
	maxMessage     = 1 << 27
)

// Conn is a connection to a manager, for one goroutine.
type Conn struct {
	socket net.Conn
	input  *bufio.Reader
	serial uint32
	// destination is who a bus daemon is to pass the calls to. It is "" on a
	// private socket.
	destination string
	// replies and jobs hold what has arrived and was not yet asked for.
	replies map[uint32]*dbus.Message
	jobs    map[dbus.ObjectPath]string
}

// Dial connects and authenticates, in one round trip.
func Dial(ctx context.Context, path string) (*Conn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	c := &Conn{
		socket:  socket,
		input:   bufio.NewReaderSize(socket, 16<<10),
		replies: make(map[uint32]*dbus.Message),
		jobs:    make(map[dbus.ObjectPath]string),
	}
	if err := c.within(ctx, c.authenticate); err != nil {
		_ = c.Close()
		return nil, fmt.Errorf("authenticate to %s: %w", path, err)
	}
	return c, nil
}

// authenticate sends BEGIN together with AUTH, as sd-bus does, so that the OK
// proves that BEGIN has been read. If systemd read the first call together with
// BEGIN instead, it would leave that call in its buffer and never answer.
func (c *Conn) authenticate() error {
	if _, err := fmt.Fprintf(c.socket, "\x00AUTH EXTERNAL %x\r\nBEGIN\r\n", strconv.Itoa(os.Geteuid())); err != nil {
		return err
	}
	answer, err := c.input.ReadSlice('\n')
	if err == nil && !bytes.HasPrefix(answer, []byte("OK ")) {
		err = fmt.Errorf("the answer was %q", answer)
	}
	return err
}

// Close hangs up.
func (c *Conn) Close() error { return c.socket.Close() }

// within runs an exchange, and interrupts it when ctx ends.
func (c *Conn) within(ctx context.Context, exchange func() error) error {
	if err := c.socket.SetDeadline(time.Time{}); err != nil {
		return err
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = c.socket.SetDeadline(time.Now())
		close(interrupted)
	})
	err := exchange()
	if !stop() {
		<-interrupted
		if err != nil {
			return ctx.Err()
		}
	}
	return err
}

// Call is a request whose reply may not have arrived.
type Call struct {
	conn   *Conn
	serial uint32
	err    error
}

// send writes a request. method is the interface, a dot and the member.
func (c *Conn) send(ctx context.Context, object dbus.ObjectPath, method string, args ...any) Call {
	dot := strings.LastIndexByte(method, '.')
	message := dbus.Message{Type: dbus.TypeMethodCall, Body: args, Headers: map[dbus.HeaderField]dbus.Variant{
		dbus.FieldPath:      dbus.MakeVariant(object),
		dbus.FieldInterface: dbus.MakeVariant(method[:dot]),
		dbus.FieldMember:    dbus.MakeVariant(method[dot+1:]),
	}}
	if c.destination != "" {
		message.Headers[dbus.FieldDestination] = dbus.MakeVariant(c.destination)
	}
	if len(args) > 0 {
		message.Headers[dbus.FieldSignature] = dbus.MakeVariant(dbus.SignatureOf(args...))
	}
	var wire bytes.Buffer
	if err := message.EncodeTo(&wire, binary.LittleEndian); err != nil {
		return Call{err: err}
	}
	c.serial++
	binary.LittleEndian.PutUint32(wire.Bytes()[serialOffset:], c.serial)
	return Call{c, c.serial, c.within(ctx, func() error {
		_, err := wire.WriteTo(c.socket)
		return err
	})}
}

// Result waits for the reply and stores its values through the pointers. The
// manager's own refusal is a dbus.Error.
func (call Call) Result(ctx context.Context, pointers ...any) error {
	if call.err != nil {
		return call.err
	}
	c := call.conn
	if err := c.receiveUntil(ctx, func() bool { return c.replies[call.serial] != nil }); err != nil {
		return err
	}
	reply := c.replies[call.serial]
	delete(c.replies, call.serial)
	if reply.Type == dbus.TypeError {
		name, _ := reply.Headers[dbus.FieldErrorName].Value().(string)
		return dbus.Error{Name: name, Body: reply.Body}
	}
	return dbus.Store(reply.Body, pointers...)
}

func (c *Conn) receiveUntil(ctx context.Context, done func() bool) error {
	return c.within(ctx, func() error {
		for !done() {
			if err := c.receive(); err != nil {
				return fmt.Errorf("read from systemd: %w", err)
			}
		}
		return nil
	})
}

// receive reads one message, and keeps it if it is a reply or a job's end.
func (c *Conn) receive() error {
	wire, err := readMessage(c.input)
	if err != nil {
		return err
	}
	if dbus.Type(wire[typeOffset]) == dbus.TypeSignal && !bytes.Contains(wire, []byte(jobRemoved)) {
		return nil
	}
	message, err := dbus.DecodeMessage(bytes.NewReader(wire))
	if err != nil {
		return err
	}
	if serial, ok := message.Headers[dbus.FieldReplySerial].Value().(uint32); ok {
		c.replies[serial] = message
	} else if message.Headers[dbus.FieldMember].Value() == jobRemoved {
		var id uint32
		var job dbus.ObjectPath
		var unit, result string
		if err := dbus.Store(message.Body, &id, &job, &unit, &result); err != nil {
			return err
		}
		c.jobs[job] = result
	}
	return nil
}

// readMessage returns the bytes of the next message.
func readMessage(input *bufio.Reader) ([]byte, error) {
	header, err := input.Peek(headerSize)
	if err != nil {
		return nil, err
	}
	var order binary.ByteOrder = binary.LittleEndian
	if header[0] == 'B' {
		order = binary.BigEndian
	}
	paddedFields := (int64(order.Uint32(header[fieldsOffset:])) + 7) &^ 7
	size := headerSize + paddedFields + int64(order.Uint32(header[bodySizeOffset:]))
	if size > maxMessage {
		return nil, fmt.Errorf("a message of %d bytes is larger than D-Bus allows", size)
	}
	// A wait that is interrupted here must not lose the start of the message.
	if _, err := input.Peek(min(int(size), input.Size())); err != nil {
		return nil, err
	}
	wire := make([]byte, size)
	_, err = io.ReadFull(input, wire)
	return wire, err
}
