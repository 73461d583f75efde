package capture

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// floodPipeSize is the most that an ordinary user may ask for by default.
	floodPipeSize = 1 << 20
	// floodAfter is how much a stream carries before its pipe is enlarged. A
	// user's pipes share one allowance, so most streams should leave it alone.
	floodAfter = 1 << 20
	// floodNap is too short for any writer to fill an enlarged pipe.
	floodNap = 50 * time.Microsecond
)

// flood is the state of the fast path, for a busy stream that only a Buffer
// takes.
type flood struct {
	possible bool
	carried  int
	enlarged bool
}

// begun counts a chunk and reports whether the fast path is worth entering.
func (f *flood) begun(n int) bool {
	f.carried = min(f.carried+n, floodAfter)
	return f.possible && f.carried == floodAfter
}

// drainFlood serves the pipe for as long as it stays busy. It lets output gather,
// so that the writer wakes nobody, and drops all but the last tail of each
// batch inside the kernel, uncopied.
func (r *Relay) drainFlood(buf []byte) error {
	return control(r.source, func(fd int) error {
		if !r.flood.enlarged {
			if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, floodPipeSize); err != nil {
				r.flood.possible = false // Over the user's allowance: naps would slow the writer.
				return nil
			}
			r.flood.enlarged = true
		}
		null, err := unix.Open(os.DevNull, unix.O_WRONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil // The ordinary path needs no descriptor.
		}
		defer unix.Close(null)
		for {
			nap := unix.NsecToTimespec(int64(floodNap))
			_ = unix.Nanosleep(&nap, nil) // A signal only shortens it.
			if busy, err := r.takeBatch(fd, null, buf); !busy || err != nil {
				return err
			}
		}
	})
}

// takeBatch records all that the pipe holds now, and reports whether there was
// any.
func (r *Relay) takeBatch(fd, null int, buf []byte) (bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	left := queued(r.source)
	if r.cut || left == 0 {
		return false, nil
	}
	if keep := r.sink.Keep; keep.Overflowed() && left > keep.tailSize() {
		// What a failed splice leaves is read below.
		if n, err := unix.Splice(fd, nil, null, nil, left-keep.tailSize(), unix.SPLICE_F_NONBLOCK); err == nil {
			keep.skip(n)
			left -= int(n)
		}
	}
	for left > 0 {
		chunk, err := r.record(fd, buf[:min(left, len(buf))])
		if len(chunk) == 0 {
			if errors.Is(err, unix.EAGAIN) {
				err = nil
			}
			return false, err
		}
		left -= len(chunk)
	}
	return true, nil
}
