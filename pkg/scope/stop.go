package scope

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Kill sends SIGKILL to every process in the cgroup and below it, whoever owns
// them, and does not wait. On some kernels a racing fork survives, so repeat
// it until the cgroup is empty. Start nothing in a cgroup that was killed:
// other kernels kill a child that is cloned into it.
//
// It then lifts their CPU and I/O ceilings, under which dying can take minutes.
func (c *Cgroup) Kill() error {
	err := c.control(c.kill, killFile, "1")
	if err == nil {
		c.unthrottle()
	}
	return err
}

// Freeze suspends every process in the cgroup and below it, and returns once
// all have stopped. If ctx ends first, the request stands until Thaw.
func (c *Cgroup) Freeze(ctx context.Context) error {
	if err := c.control(c.freeze, freezeFile, "1"); err != nil {
		return err
	}
	return c.await(ctx, "frozen", func(now state) bool { return now.frozen || !now.populated })
}

// Thaw undoes every freeze of the cgroup and of those below it.
func (c *Cgroup) Thaw() error {
	thaw := func(below *Cgroup) error {
		// Reading first spares a caller who may not write the file an error.
		if request, err := below.read(freezeFile); err != nil || request == "0" {
			return err
		}
		return below.write(freezeFile, "0")
	}
	// The top goes last: until then nothing runs that could freeze them again.
	err := c.eachChild(func(_ string, child *Cgroup) error { return child.walk(thaw) })
	return errors.Join(err, c.control(c.freeze, freezeFile, "0"))
}

// control writes a file that may be pinned. A removed cgroup needs nothing.
func (c *Cgroup) control(pinned *os.File, name, value string) (err error) {
	if pinned != nil {
		_, err = pinned.WriteString(value)
	} else {
		err = c.write(name, value)
	}
	if errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ENOENT) && c.removed() {
		return nil
	}
	return err
}

// PIDs lists, in order, the processes in the cgroup and below it that the
// caller's PID namespace can see. The numbers are for messages and for Signal.
// With an error it returns those that it could read.
func (c *Cgroup) PIDs() ([]int, error) {
	var pids []int
	err := c.walk(func(below *Cgroup) error {
		members, err := below.members()
		pids = append(pids, members...)
		// The processes of a threaded cgroup are listed by its domain.
		if errors.Is(err, unix.EOPNOTSUPP) {
			return nil
		}
		return err
	})
	slices.Sort(pids)
	return slices.DeleteFunc(slices.Compact(pids), func(pid int) bool { return pid == 0 }), err
}

// members lists the cgroup's own processes. One that is outside the caller's PID
// namespace is listed as 0.
func (c *Cgroup) members() ([]int, error) {
	text, err := c.read(procsFile)
	var pids []int
	for field := range strings.FieldsSeq(text) {
		pid, _ := strconv.Atoi(field)
		pids = append(pids, pid)
	}
	return pids, err
}

// Signal sends the signals, in order, to those of pids that are in the cgroup
// or below it, and returns the ones that it reached. It opens a pidfd of each
// process before it checks the membership, so a reused number is never signalled.
// One failure does not stop the rest; the first is returned.
func (c *Cgroup) Signal(pids []int, sigs ...syscall.Signal) (sent []int, err error) {
	pids = slices.Compact(slices.Sorted(slices.Values(pids)))
	note := func(failure error) {
		if err == nil {
			err = failure
		}
	}
	for batch := range slices.Chunk(pids, c.reserveDescriptors(len(pids))) {
		held, failure := openPidfds(batch)
		note(failure)
		members, failure := c.PIDs()
		note(failure)
		for _, process := range held {
			// If the signal finds the process alive, it has kept its number since
			// the pidfd was opened, so that number in the list meant this process.
			if _, member := slices.BinarySearch(members, process.pid); member {
				reached, failure := process.signal(sigs)
				note(failure)
				if reached {
					sent = append(sent, process.pid)
				}
			}
			_ = unix.Close(process.fd)
		}
	}
	return sent, err
}

// reserveDescriptors returns how many of n pidfds to hold at a time.
func (c *Cgroup) reserveDescriptors(n int) int {
	const initialTable = 64
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	n = max(1, min(n, int(min(limit.Cur, 1<<20)/2)))
	// In a threaded process each doubling of the descriptor table waits for an
	// RCU grace period. Asking for a high number grows it in one step.
	if n > initialTable {
		if fd, err := unix.FcntlInt(c.dir.Fd(), unix.F_DUPFD_CLOEXEC, n+initialTable); err == nil {
			_ = unix.Close(fd)
		}
	}
	return n
}

type heldProcess struct{ pid, fd int }

func openPidfds(pids []int) (held []heldProcess, failure error) {
	for _, pid := range pids {
		fd, err := unix.PidfdOpen(pid, 0)
		switch {
		case err == nil:
			held = append(held, heldProcess{pid, fd})
		case errors.Is(err, unix.ESRCH), errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOENT):
			// It is gone, and its number may have passed to a thread.
		case failure == nil:
			failure = fmt.Errorf("open a pidfd of process %d: %w", pid, err)
		}
	}
	return held, failure
}

func (p heldProcess) signal(sigs []syscall.Signal) (reached bool, err error) {
	for _, sig := range sigs {
		err := unix.PidfdSendSignal(p.fd, sig, nil, 0)
		if errors.Is(err, unix.ESRCH) {
			break
		}
		if err != nil {
			return reached, fmt.Errorf("send %s to process %d: %w", unix.SignalName(sig), p.pid, err)
		}
		reached = true
	}
	return reached, nil
}
