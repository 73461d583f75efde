package manager

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// A manager sends every unit's signals to every private connection, so n runs
// that connect at once cost it n² messages. They take turns instead: a turn is
// a lock on one byte of a file, which ends with its holder.
const (
	turns    = 4
	turnFile = "cgrun-manager.lock"
	// longTurn bounds a turn. After this long a holder gives its turn up, since it
	// is probably idle while its job waits for another unit. A waiter likewise
	// tries another turn, since the holder of the one it chose may be stopped.
	longTurn = 2 * time.Second
)

// takeTurn waits for a turn and returns the function that ends it. Turns only
// save time, so if the lock file cannot be opened, it returns at once.
func takeTurn(ctx context.Context, socket string) (end func(), err error) {
	path := filepath.Join(socket, "../..", turnFile)
	granted := make(chan int)
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	queue := rand.Int64N(turns)
	for round := range int64(turns) {
		fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o600)
		if err != nil {
			break
		}
		if lockFree(fd) {
			return holdTurn(fd), nil
		}
		go awaitLock(waiting, fd, (queue+round)%turns, granted)
		var impatient <-chan time.Time
		if round < turns-1 {
			impatient = time.After(longTurn)
		}
		select {
		case fd := <-granted:
			return holdTurn(fd), nil
		case <-ctx.Done():
			return nil, fmt.Errorf("wait for other runs to start: %w", ctx.Err())
		case <-impatient:
		}
	}
	return func() {}, nil
}

func lock(fd, command int, kind int16, start, length int64) error {
	return unix.FcntlFlock(uintptr(fd), command, &unix.Flock_t{Type: kind, Whence: io.SeekStart, Start: start, Len: length})
}

func lockFree(fd int) bool {
	for turn := range int64(turns) {
		if lock(fd, unix.F_OFD_SETLK, unix.F_WRLCK, turn, 1) == nil {
			return true
		}
	}
	return false
}

// awaitLock waits for the lock, which cannot be interrupted. If ctx has ended by
// the time it has the lock, it releases it again.
func awaitLock(ctx context.Context, fd int, turn int64, granted chan<- int) {
	_ = lock(fd, unix.F_OFD_SETLKW, unix.F_WRLCK, turn, 1)
	select {
	case granted <- fd:
	case <-ctx.Done():
		release(fd)
	}
}

func holdTurn(fd int) (end func()) {
	expiry := time.AfterFunc(longTurn, func() { release(fd) })
	return func() {
		if expiry.Stop() {
			release(fd)
		}
	}
}

// release unlocks first, since a child that is being forked shares the lock.
func release(fd int) {
	_ = lock(fd, unix.F_OFD_SETLK, unix.F_UNLCK, 0, turns)
	_ = unix.Close(fd)
}
