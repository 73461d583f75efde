// Package proc reads what /proc says of processes. All of it is keyed by
// number, so it describes a given process only while a pidfd shows that the
// process has not been reaped.
package proc

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// MaxCommand is the most bytes of a command line that Command reads.
const MaxCommand = 256

// Stat is the part of /proc/PID/stat that cgrun uses.
type Stat struct {
	// Name is chosen by the process, and may hold any byte.
	Name       string
	State      byte
	Parent     int
	PGID       int
	SID        int
	StartTicks uint64
}

// ReadStat reads /proc/PID/stat.
func ReadStat(pid int) (Stat, error) {
	data, err := read(strconv.Itoa(pid)+"/stat", make([]byte, 2048))
	if err != nil {
		return Stat{}, err
	}
	stat, err := parseStat(data)
	if err != nil {
		return Stat{}, fmt.Errorf("parse /proc/%d/stat: %w", pid, err)
	}
	return stat, nil
}

func parseStat(data []byte) (Stat, error) {
	// The name may contain ") " and newlines; only the last bracket ends it.
	open, end := bytes.IndexByte(data, '('), bytes.LastIndexByte(data, ')')
	if open < 0 || end < open {
		return Stat{}, errors.New("no name in brackets")
	}
	fields := strings.Fields(string(data[end+1:]))
	if len(fields) < 20 {
		return Stat{}, fmt.Errorf("only %d fields after the name", len(fields))
	}
	stat := Stat{Name: string(data[open+1 : end]), State: fields[0][0]}
	var errs [4]error
	stat.Parent, errs[0] = strconv.Atoi(fields[1])
	stat.PGID, errs[1] = strconv.Atoi(fields[2])
	stat.SID, errs[2] = strconv.Atoi(fields[3])
	stat.StartTicks, errs[3] = strconv.ParseUint(fields[19], 10, 64)
	return stat, errors.Join(errs[:]...)
}

// UID returns a process's real user id.
func UID(pid int) (int, error) { return number(strconv.Itoa(pid)+"/status", "Uid") }

// PIDOf returns the number of the process behind a pidfd, in /proc's PID
// namespace: -1 once it is reaped, and 0 if it has none there.
func PIDOf(pidfd int) (int, error) { return number("self/fdinfo/"+strconv.Itoa(pidfd), "Pid") }

// KillPending reports whether SIGKILL has been sent to a process. The kernel shows
// it as pending until the process is reaped.
func KillPending(pid int) (bool, error) {
	status, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	if err != nil {
		return false, err
	}
	_, rest, _ := bytes.Cut(status, []byte("\nShdPnd:"))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	pending, err := strconv.ParseUint(string(bytes.TrimSpace(line)), 16, 64)
	return pending&(1<<(unix.SIGKILL-1)) != 0, err
}

// number returns the first value on a "Key:" line that is not the file's first.
func number(name, key string) (int, error) {
	data, err := read(name, make([]byte, 1024))
	if err != nil {
		return 0, err
	}
	n, err := parseNumber(data, key)
	if err != nil {
		return 0, fmt.Errorf("parse /proc/%s: %w", name, err)
	}
	return n, nil
}

func parseNumber(data []byte, key string) (int, error) {
	_, rest, _ := bytes.Cut(data, []byte("\n"+key+":"))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	for field := range strings.FieldsSeq(string(line)) {
		return strconv.Atoi(field)
	}
	return 0, errors.New("no " + key)
}

// Command returns the start of a process's command line, its name where it has
// none, or "?" once it is gone. The process chooses the text.
func Command(pid int) string {
	line, _ := read(strconv.Itoa(pid)+"/cmdline", make([]byte, MaxCommand))
	if line = bytes.TrimRight(line, "\x00"); len(line) > 0 {
		return strings.ReplaceAll(string(line), "\x00", " ")
	}
	return Name(pid)
}

// Commands is Command for each process, or Name once the time is up. Reading a
// command line needs a lock on the process's memory, which one that is stuck in
// the kernel may hold for ever.
func Commands(pids []int, within time.Duration) []string {
	read := make(chan string, len(pids))
	go func() {
		for _, pid := range pids {
			read <- Command(pid)
		}
	}()
	late := time.After(within)
	lines := make([]string, 0, len(pids))
	for len(lines) < len(pids) {
		select {
		case line := <-read:
			lines = append(lines, line)
		case <-late:
			for _, pid := range pids[len(lines):] {
				lines = append(lines, Name(pid))
			}
		}
	}
	return lines
}

// Name returns a process's name, or "?" once it is gone. Unlike Command, it
// never waits for a lock that the process holds.
func Name(pid int) string {
	stat, err := ReadStat(pid)
	if err != nil {
		return "?"
	}
	return stat.Name
}

// PIDs lists every process that /proc shows.
func PIDs() ([]int, error) { return numbers("/proc") }

// Inherited lists this process's descriptors from 3 up that survive an exec.
// Go opens everything close-on-exec, so these came from the parent.
func Inherited() ([]int, error) {
	all, err := numbers("/proc/self/fd")
	var fds []int
	for _, fd := range all {
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			fds = append(fds, fd)
		}
	}
	return fds, err
}

// Check fails unless /proc belongs to this process's PID namespace. With any
// other, its numbers name strangers.
func Check() error {
	self, err := os.Readlink("/proc/self")
	if err != nil {
		return err
	}
	if self != strconv.Itoa(os.Getpid()) {
		return errors.New("/proc belongs to another PID namespace")
	}
	return nil
}

func numbers(path string) ([]int, error) {
	fd, err := open(path)
	if err != nil {
		return nil, err
	}
	dir := os.NewFile(uintptr(fd), path)
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	list := make([]int, 0, len(names))
	for _, name := range names {
		if n, err := strconv.Atoi(name); err == nil {
			list = append(list, n)
		}
	}
	return list, err
}

// read returns the start of a file under /proc, which gives as much as fits in
// one read. The buffer can stay on the caller's stack.
func read(name string, buffer []byte) ([]byte, error) {
	path := "/proc/" + name
	fd, err := open(path)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	n, err := unix.Read(fd, buffer)
	if err != nil {
		return nil, &os.PathError{Op: "read", Path: path, Err: err}
	}
	return buffer[:n], nil
}

// open spares the five system calls with which os.Open tries the poller.
func open(path string) (int, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return fd, nil
}
