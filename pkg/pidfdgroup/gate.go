package pidfdgroup

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/pidfd"
)

// GateTimeout is how long a gate waits to be released.
const GateTimeout = 5 * time.Second

var errGateDied = errors.New("the gate ended before it was ready")

// gate is the owner's side of a leader that has not run its command yet.
type gate struct {
	socket  *os.File
	pid     int
	leader  *pidfd.Handle
	program string
	anchor  *anchor
}

// startGate returns once the gate is prepared and waiting.
func startGate(c *Command) (*gate, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	if c.Cgroup == nil {
		return forkGate(c, -1, -1)
	}
	cgroup := int(c.Cgroup.Fd())
	// A gate with an anchor migrates after forking it, so that the cgroup is
	// not charged for it.
	if !c.anchored() {
		g, err := forkGate(c, cgroup, -1)
		// Seccomp may forbid clone3, and some kernels kill a child cloned out of a
		// cgroup that was once killed. Nothing has run, so the gate may migrate.
		if !errors.Is(err, unix.ENOSYS) && !errors.Is(err, unix.EPERM) && !errors.Is(err, errGateDied) {
			return g, err
		}
	}
	procs, err := unix.Openat(cgroup, "cgroup.procs", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open the group's cgroup.procs: %w", err)
	}
	defer unix.Close(procs)
	return forkGate(c, -1, procs)
}

func forkGate(c *Command, cgroup, procs int) (*gate, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	g := &gate{socket: os.NewFile(uintptr(ends[0]), "gate"), program: c.program()}
	_ = g.socket.SetReadDeadline(time.Now().Add(GateTimeout)) // It fails only on a closed file.
	var anchorEnd int
	if g.anchor, anchorEnd = newAnchor(c); g.anchor != nil {
		defer unix.Close(anchorEnd)
	}
	s := newScript(c, ends[1], procs, anchorEnd)
	var fd int
	g.pid, fd, err = s.fork(cgroup)
	s.pins.Unpin()
	_ = unix.Close(ends[1])
	if err == nil {
		g.leader, err = pidfd.New(fd)
	}
	if err != nil {
		_ = g.socket.Close()
		_ = g.anchor.dismiss(context.Background()) // It has no process to wait for.
		return nil, fmt.Errorf("cannot start a process: %w", err)
	}

	said, err := g.receive()
	_ = g.socket.SetReadDeadline(time.Time{})
	g.anchor.adopt(int(said.anchor))
	switch {
	case errors.Is(err, io.EOF):
		err = errGateDied
	case err != nil:
		err = fmt.Errorf("the gate did not get ready: %w", err)
	case said.step >= 0:
		err = fmt.Errorf("cannot %s: %w", s.steps[said.step].name, syscall.Errno(said.errno))
	}
	if err != nil {
		g.abort()
		return nil, err
	}
	return g, nil
}

// receive returns the gate's next message, or io.EOF after an exec or exit.
func (g *gate) receive() (message, error) {
	var data [messageSize]byte
	_, err := g.socket.Read(data[:])
	return message{
		step:   int32(binary.NativeEndian.Uint32(data[:])),
		errno:  int32(binary.NativeEndian.Uint32(data[4:])),
		anchor: int32(binary.NativeEndian.Uint32(data[8:])),
	}, err
}

// release says the word and waits for the exec.
func (g *gate) release(ctx context.Context) error {
	defer g.socket.Close()
	// A packet socket raises no SIGPIPE.
	_, sendErr := g.socket.Write([]byte{releaseWord})
	defer context.AfterFunc(ctx, func() { _ = g.socket.SetReadDeadline(time.Unix(1, 0)) })()
	said, err := g.receive()
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return ctx.Err()
	case errors.Is(err, io.EOF) && sendErr == nil:
		return nil
	case errors.Is(err, io.EOF), errors.Is(err, unix.ECONNRESET):
		return errors.New("the gate ended before it was released")
	case err != nil:
		return err
	case said.step == eventExecFailed:
		return &ExecError{Program: g.program, Errno: syscall.Errno(said.errno)}
	default:
		return fmt.Errorf("the gate was not released within %v", GateTimeout)
	}
}

// abort kills and reaps a gate that was never released.
func (g *gate) abort() {
	_ = g.socket.Close()
	_ = g.leader.Signal(unix.SIGKILL)
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = g.leader.Wait(ctx)
	g.leader.Discard()
	_ = g.anchor.dismiss(ctx)
}
