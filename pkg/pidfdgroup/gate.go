package pidfdgroup

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/pkg/report"
)

// GateTimeout is how long a gate waits to be released.
const GateTimeout = 5 * time.Second

var errGateDied = errors.New("the gate ended before it was ready")

// gate is the owner's side of a leader that has not run its command yet.
type gate struct {
	socket *os.File
	pid    int
	leader *pidfd.Handle
	anchor *anchor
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
		if !cannotCloneIntoCgroup(err) {
			return g, err
		}
	}
	procs, err := openProcs(cgroup)
	if err != nil {
		return nil, err
	}
	defer unix.Close(procs)
	return forkGate(c, -1, procs)
}

// cannotCloneIntoCgroup reports whether a gate that failed with err may try to migrate
// instead. Seccomp may forbid clone3, and some kernels kill a child that is cloned out
// of a cgroup that was once killed.
func cannotCloneIntoCgroup(err error) bool {
	return errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) || errors.Is(err, errGateDied)
}

func openProcs(cgroup int) (int, error) {
	procs, err := unix.Openat(cgroup, "cgroup.procs", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("open the group's cgroup.procs: %w", err)
	}
	return procs, nil
}

// gateSockets returns the owner's end of a gate's socket, and then the gate's.
func gateSockets() ([2]int, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	return ends, os.NewSyscallError("socketpair", err)
}

func forkGate(c *Command, cgroup, procs int) (*gate, error) {
	ends, err := gateSockets()
	if err != nil {
		return nil, err
	}
	g := &gate{socket: os.NewFile(uintptr(ends[0]), "gate")}
	_ = g.socket.SetReadDeadline(time.Now().Add(GateTimeout)) // It fails only on a closed file.
	var anchorEnd int
	if g.anchor, anchorEnd = newAnchor(c); g.anchor != nil {
		defer unix.Close(anchorEnd)
	}
	s := newScript(c, ends[1], procs, anchorEnd)
	fd := new(int32)
	g.pid, err = s.fork(s.cloneCall(cgroup, fd))
	s.pins.Unpin()
	_ = unix.Close(ends[1])
	if err == nil {
		g.leader, err = pidfd.New(int(*fd))
	}
	if err != nil {
		_ = g.socket.Close()
		_ = g.anchor.dismiss(context.Background()) // It has no process to wait for.
		return nil, fmt.Errorf("cannot start a process: %w", err)
	}

	anchorPID, err := g.awaitReady()
	_ = g.socket.SetReadDeadline(time.Time{})
	g.anchor.adopt(anchorPID)
	if err != nil {
		g.abort()
		return nil, err
	}
	return g, nil
}

// awaitReady returns once the gate is prepared and waiting, with the PID of its anchor.
func (g *gate) awaitReady() (anchorPID int, err error) {
	said, err := g.receive()
	switch {
	case errors.Is(err, io.EOF):
		err = errGateDied
	case err != nil:
		err = fmt.Errorf("the gate did not get ready: %w", err)
	case said.step >= 0:
		step := g.receiveSubject()
		err = fmt.Errorf("cannot %s: %w", step, syscall.Errno(said.errno))
		if strings.HasPrefix(step, enterDirectory) {
			err = fault.Tag(report.CodeInvalid, fault.Dir, err)
		}
	}
	return int(said.anchor), err
}

// receiveSubject returns the text that follows a message about a failure.
func (g *gate) receiveSubject() string {
	subject := make([]byte, maxSubject)
	n, _ := g.socket.Read(subject)
	return string(subject[:n])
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
	defer interruptWhenDone(ctx, g.socket)()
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
	case said.step == eventFilterFailed:
		return fmt.Errorf("cannot install the seccomp filter: %w", syscall.Errno(said.errno))
	case said.step == eventExecFailed:
		return &ExecError{Program: g.receiveSubject(), Errno: syscall.Errno(said.errno)}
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
