package capture

// Linux cannot tell which processes wait for input on a terminal, so this file
// finds out in two other ways. Both only look; neither disturbs the command.

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/pty"
)

// The numbers of system calls that amd64 has and arm64 lacks.
const (
	isAMD64                = runtime.GOARCH == "amd64"
	amd64Poll, amd64Select = 7, 23
)

// mostDescriptors bounds how much of one poll or select is examined. A larger one
// is taken to include the pty.
const mostDescriptors = 1 << 16

// inputWanted reports whether a process waits for input on the pty, and there is
// none for it. In doubt it says yes: to withhold input would hang the command.
func inputWanted(master int) bool {
	slave, err := pty.OpenSlave(master, unix.O_NONBLOCK)
	if err != nil {
		return true
	}
	defer unix.Close(slave)
	if ready(slave, unix.POLLIN) != 0 {
		return false
	}
	// A reader holds a lock while it sleeps. A read of no bytes takes nothing, but
	// fails with EAGAIN if it cannot have that lock.
	if _, err := unix.Read(slave, nil); err != nil {
		return true
	}
	var pty ptyIdentity
	leader, err := unix.IoctlGetUint32(master, unix.TIOCGSID)
	if err != nil {
		return false // The command has ended, or has yet to take the pty.
	}
	return unix.Fstat(slave, &pty.stat) != nil || pty.polledBelow(strconv.Itoa(int(leader)))
}

// isStandardInput reports whether the pty is the standard input of the process that
// leads its session.
func isStandardInput(master int) bool {
	slave, err := pty.OpenSlave(master, 0)
	if err != nil {
		return true
	}
	defer unix.Close(slave)
	var pty ptyIdentity
	leader, err := unix.IoctlGetUint32(master, unix.TIOCGSID)
	return err == nil && unix.Fstat(slave, &pty.stat) == nil && pty.is("/proc/"+strconv.Itoa(int(leader)), 0)
}

// A ptyIdentity recognises a pty among the descriptors of other processes.
type ptyIdentity struct{ stat unix.Stat_t }

// polledBelow reports whether a process or one of its descendants waits for the
// pty in poll, select or epoll, or cannot be examined.
func (p *ptyIdentity) polledBelow(pid string) bool {
	threads, err := os.ReadDir("/proc/" + pid + "/task")
	if err != nil {
		return unlessGone(err)
	}
	for _, thread := range threads {
		dir := "/proc/" + pid + "/task/" + thread.Name()
		if p.polledBy(dir) {
			return true
		}
		children, _ := os.ReadFile(dir + "/children") // A thread that has ended has none.
		if slices.ContainsFunc(strings.Fields(string(children)), p.polledBelow) {
			return true
		}
	}
	return p.inAnyEpoll("/proc/" + pid)
}

// polledBy examines the system call in which the thread with this directory in
// /proc sleeps.
func (p *ptyIdentity) polledBy(dir string) bool {
	text, err := os.ReadFile(dir + "/syscall")
	if err != nil {
		return unlessGone(err) && !isZombie(dir)
	}
	var call int
	var first, second uint64
	if _, err := fmt.Sscanf(string(text), "%d %v %v", &call, &first, &second); err != nil {
		return false // The thread is running.
	}
	var fds []int
	switch {
	case call == unix.SYS_PPOLL, isAMD64 && call == amd64Poll:
		fds, err = polledDescriptors(dir, first, uint32(second)) //nolint:gosec // The argument is a C int.
	case call == unix.SYS_PSELECT6, isAMD64 && call == amd64Select:
		fds, err = selectedDescriptors(dir, second, uint32(first)) //nolint:gosec // The argument is a C int.
	case call == unix.SYS_IO_URING_ENTER:
		return true
	}
	return unlessGone(err) || slices.ContainsFunc(fds, func(fd int) bool { return p.is(dir, fd) })
}

// polledDescriptors returns those in an array of struct pollfd that ask for input.
func polledDescriptors(dir string, address uint64, count uint32) (fds []int, err error) {
	const size = 8
	if count > mostDescriptors {
		return nil, unix.E2BIG
	}
	data, err := readMemory(dir, address, count*size)
	for entry := range slices.Chunk(data, size) {
		if binary.NativeEndian.Uint16(entry[4:])&(unix.POLLIN|unix.EPOLLRDNORM) != 0 {
			fds = append(fds, int(binary.NativeEndian.Uint32(entry)))
		}
	}
	return fds, err
}

// selectedDescriptors returns the members of an fd_set that are below limit.
func selectedDescriptors(dir string, address uint64, limit uint32) (fds []int, err error) {
	data, err := readMemory(dir, address, (min(limit, mostDescriptors)+7)/8)
	for fd := range min(int(limit), 8*len(data)) {
		if data[fd/8]>>(fd%8)&1 != 0 {
			fds = append(fds, fd)
		}
	}
	return fds, err
}

func readMemory(dir string, address uint64, size uint32) ([]byte, error) {
	if address == 0 || size == 0 {
		return nil, nil
	}
	memory, err := os.Open(dir + "/mem")
	if err != nil {
		return nil, err
	}
	defer memory.Close()
	data := make([]byte, size)
	if _, err := memory.ReadAt(data, int64(address)); err != nil { //nolint:gosec // ReadAt refuses a negative offset.
		return nil, err
	}
	return data, nil
}

// inAnyEpoll reports whether one of a process's epoll sets asks for input from the
// pty. The process need not be asleep: an event loop may poll one set from another.
func (p *ptyIdentity) inAnyEpoll(dir string) bool {
	entries, _ := os.ReadDir(dir + "/fd") // polledBy has met the same error.
	for _, entry := range entries {
		if target, _ := os.Readlink(dir + "/fd/" + entry.Name()); target != "anon_inode:[eventpoll]" {
			continue
		}
		info, _ := os.ReadFile(dir + "/fdinfo/" + entry.Name()) // A closed set has no members.
		for line := range strings.Lines(string(info)) {
			var fd int
			var events uint32
			if _, err := fmt.Sscanf(line, "tfd: %d events: %x", &fd, &events); err == nil && events&unix.EPOLLIN != 0 && p.is(dir, fd) {
				return true
			}
		}
	}
	return false
}

// is reports whether a process's descriptor is the pty, or /dev/tty.
func (p *ptyIdentity) is(dir string, fd int) bool {
	// The command may have a file open on a file system that does not answer.
	var other unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, dir+"/fd/"+strconv.Itoa(fd), unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &other) != nil || other.Mode&unix.S_IFMT != unix.S_IFCHR {
		return false
	}
	device := unix.Mkdev(other.Rdev_major, other.Rdev_minor)
	return device == unix.Mkdev(5, 0) || device == p.stat.Rdev && unix.Mkdev(other.Dev_major, other.Dev_minor) == p.stat.Dev
}

// unlessGone reports whether err is a failure other than the end of the process.
func unlessGone(err error) bool {
	return err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ESRCH)
}

// isZombie reports whether a thread has exited. Its files in /proc then belong to root.
func isZombie(dir string) bool {
	status, err := os.ReadFile(dir + "/status")
	return err != nil || strings.Contains(string(status), "\nState:\tZ")
}
