package sigaction

import (
	"cmp"
	"os"
	"runtime"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// firstRealTime is the kernel's SIGRTMIN. Signals from here up are queued, and
// those below are merged while one is pending.
const firstRealTime = 32

// An Event is the arrival of a signal.
type Event struct {
	Signal syscall.Signal
	// FromKernel is set if no process sent the signal. For INT, QUIT and TSTP it
	// means that a key was pressed on this process's terminal.
	FromKernel bool
}

var receiver struct {
	// mu is held while handle runs.
	mu     sync.Mutex
	handle func(Event)
}

// Catch calls handle for each of the signals that reaches this process from
// outside, for the rest of its life. Signals that the process causes itself, such
// as a real fault or the runtime's URG, still go to the Go runtime.
//
// The calls come one at a time, in the order in which the signals last arrived,
// and must not block. A later Catch adds its signals and replaces handle. Of the
// caught signals, os/signal delivers only CHLD from then on.
func Catch(signals Set, handle func(Event)) error {
	receiver.mu.Lock()
	defer receiver.mu.Unlock()
	if receiver.handle == nil {
		fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
		if err != nil {
			return os.NewSyscallError("eventfd", err)
		}
		wakeFD = int32(fd) //nolint:gosec // A descriptor is a C int.
		go receive(os.NewFile(uintptr(fd), "signals"))
	}
	receiver.handle = handle
	takeOver(signals)
	if blocked := Set(0).Mask(unix.SIG_BLOCK) & signals; blocked != 0 {
		go acceptBlocked(blocked)
	}
	return nil
}

func receive(wake *os.File) {
	for count := make([]byte, 8); ; Flush() {
		if _, err := wake.Read(count); err != nil {
			return
		}
	}
}

// acceptBlocked gives one thread to the signals that this process was started
// with blocked. The other threads keep their mask, for a command to inherit.
func acceptBlocked(signals Set) {
	runtime.LockOSThread()
	signals.Mask(unix.SIG_UNBLOCK)
	select {}
}

// Flush returns when the function given to [Catch] has handled every signal that
// has arrived so far. That function must not call it.
func Flush() {
	receiver.mu.Lock()
	defer receiver.mu.Unlock()
	type arrival struct {
		Event
		order, count uint32
	}
	var arrived []arrival
	for slot := 1; slot < len(arrivals); slot++ {
		if count := arrivals[slot].count.Swap(0); count > 0 {
			event := Event{Signal: syscall.Signal((slot-1)%Last + 1), FromKernel: slot > Last}
			if event.Signal < firstRealTime {
				count = 1
			}
			arrived = append(arrived, arrival{event, arrivals[slot].order.Load(), count})
		}
	}
	slices.SortFunc(arrived, func(a, b arrival) int { return cmp.Compare(a.order, b.order) })
	for _, a := range arrived {
		for range a.count {
			receiver.handle(a.Event)
		}
	}
}
