package capture

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/rawfd"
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
	// spare is a second pipe, and null is /dev/null. They are open once enlarged is set.
	enlarged bool
	spare    [2]int
	null     int
}

// enlarge reports false if the user's allowance for pipes is used up. Naps would then slow the writer.
func (f *flood) enlarge(fd int) bool {
	if f.enlarged || unix.Pipe2(f.spare[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		return f.enlarged
	}
	var errs [3]error
	f.null, errs[0] = unix.Open(os.DevNull, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	_, errs[1] = unix.FcntlInt(uintptr(f.spare[0]), unix.F_SETPIPE_SZ, floodPipeSize)
	_, errs[2] = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, floodPipeSize)
	if f.enlarged = true; errors.Join(errs[:]...) != nil {
		f.close()
	}
	return f.enlarged
}

func (f *flood) close() {
	if f.enlarged {
		_, _, _ = unix.Close(f.spare[0]), unix.Close(f.spare[1]), unix.Close(f.null)
		f.enlarged = false
	}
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
	return rawfd.Use(r.source, func(fd int) error {
		if r.flood.possible = r.flood.enlarge(fd); !r.flood.possible {
			return nil
		}
		for {
			nap := unix.NsecToTimespec(int64(floodNap))
			_ = unix.Nanosleep(&nap, nil) // A signal only shortens it.
			if busy, err := r.takeBatch(fd, buf); !busy || err != nil {
				return err
			}
		}
	})
}

// takeBatch records all that the pipe holds now, and reports whether there was
// any.
func (r *Relay) takeBatch(source int, buf []byte) (bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cut {
		return false, nil
	}
	// The writer waits for as long as its pipe is locked. Moving pages out of it is much
	// quicker than copying or freeing them there. What a failed move leaves is read as usual.
	moved, _ := unix.Splice(source, nil, r.flood.spare[1], nil, floodPipeSize, unix.SPLICE_F_NONBLOCK)
	if moved <= 0 {
		return false, nil
	}
	fd, null, left := r.flood.spare[0], r.flood.null, int(moved)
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
			return false, err
		}
		left -= len(chunk)
	}
	return true, nil
}
