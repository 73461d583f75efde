package manager

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// redialPause spaces the attempts to reach a manager that is restarting. No
// event announces that it listens again.
const redialPause = 10 * time.Millisecond

// IsInit reports whether systemd is this host's init, as sd_booted does.
func IsInit() bool { return unix.Access("/run/systemd/system/", unix.F_OK) == nil }

// Talk waits its turn and runs an exchange on a new connection. A manager that
// re-executes itself, as at every upgrade, hangs up and briefly stops listening.
// Talk then runs the exchange again. It gives up on a manager that stays away
// for longer than absence, with an error that satisfies Absent.
func Talk(ctx context.Context, socket string, absence time.Duration, exchange func(*Conn) error) error {
	endTurn, err := takeTurn(ctx, socket)
	if err != nil {
		return err
	}
	defer endTurn()
	for heard := time.Now(); ; time.Sleep(redialPause) {
		conn, err := Dial(ctx, socket)
		if err == nil {
			err = exchange(conn)
			_ = conn.Close()
			if !hungUp(err) {
				return err
			}
			heard = time.Now()
		}
		if !hungUp(err) && !Absent(err) || ctx.Err() != nil || time.Since(heard) > absence {
			return err
		}
	}
}

// Absent reports whether err says that no manager listens on the socket. A user's runtime
// directory is root's for a moment as it is removed, which that user sees as a lack of permission.
func Absent(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	beingRemoved := errors.Is(err, unix.EACCES) && os.Geteuid() != 0
	return ok && failure.Op == "dial" && (errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.ENOENT) || beingRemoved)
}

func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, unix.ECONNRESET) || errors.Is(err, unix.EPIPE)
}
