package e2e_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/must"
)

// A judge holds its own handles to a test's processes, so that nothing it concludes rests on
// cgrun's word or on a process's number. The programs "watched" and "enlist" hand them in.
type judge struct {
	t      testing.TB
	socket string

	mu        sync.Mutex
	processes map[string][]*process
}

// A process is one that the judge knows.
type process struct {
	name  string
	pidfd int
	// lifeline, unless -1, is a pipe whose other end the process's descendants inherit. It shows
	// whether any of them lives, however fast they fork and exit.
	lifeline int
	// becoming, unless -1, is a pipe whose other end closes when "watched" has become its command.
	// Until then it is a Go program, which has its own ideas about signals.
	becoming int
}

func newJudge(t testing.TB, socket string) *judge {
	j := &judge{t: t, socket: socket, processes: map[string][]*process{}}
	listener, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: socket})
	must.Do(t, err)
	must.Do(t, os.Chmod(socket, 0o777))
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			conn, err := listener.AcceptUnix()
			if err != nil {
				return
			}
			serving.Go(func() { j.admit(conn) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		serving.Wait()
		for _, p := range j.all() {
			unix.Close(p.pidfd)
			unix.Close(p.lifeline)
			unix.Close(p.becoming)
		}
	})
	return j
}

// admit reads a name and descriptors. Closing the connection tells the sender to go on.
func (j *judge) admit(conn *net.UnixConn) {
	defer conn.Close()
	name, control := make([]byte, 256), make([]byte, unix.CmsgSpace(12))
	n, controlLen, _, _, _ := conn.ReadMsgUnix(name, control)
	messages, _ := unix.ParseSocketControlMessage(control[:max(controlLen, 0)])
	if len(messages) == 0 {
		return // the sender was killed first
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		j.t.Error(err)
		return
	}
	fds = append(fds, -1, -1)
	j.add(&process{name: string(name[:n]), pidfd: fds[0], lifeline: fds[1], becoming: fds[2]})
}

func (j *judge) add(p *process) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.processes[p.name] = append(j.processes[p.name], p)
}

func (j *judge) all() []*process {
	j.mu.Lock()
	defer j.mu.Unlock()
	var all []*process
	for _, named := range j.processes {
		all = append(all, named...)
	}
	return all
}

func (j *judge) named(name string) []*process {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.processes[name]
}

// await returns the latest process of that name, waiting until there is one and it runs its command.
func (j *judge) await(name string) (latest *process) {
	j.t.Helper()
	eventually(j.t, func() error {
		named := j.named(name)
		if len(named) == 0 {
			return fmt.Errorf("no process has enlisted as %q", name)
		}
		latest = named[len(named)-1]
		if latest.becoming >= 0 && !ready(latest.becoming, time.Second) {
			return fmt.Errorf("%s has not become its command", name)
		}
		return nil
	})
	return latest
}

// gone fails the test unless every process with one of the names has exited by now, and the
// descendants of a watched one too.
func (j *judge) gone(names ...string) {
	j.t.Helper()
	for _, name := range names {
		if len(j.named(name)) == 0 {
			j.t.Fatalf("no process has enlisted as %q", name)
		}
		must.Do(j.t, j.checkGone(name))
	}
}

// awaitGone is gone for an end that nothing else waits for.
func (j *judge) awaitGone(names ...string) {
	j.t.Helper()
	for _, name := range names {
		j.await(name)
		eventually(j.t, func() error { return j.checkGone(name) })
	}
}

func (j *judge) checkGone(name string) error {
	for _, p := range j.named(name) {
		if !p.exitsWithin(0) {
			return fmt.Errorf("%s (pid %d) is alive", name, p.pid())
		}
		if p.lifeline >= 0 && !ready(p.lifeline, 0) {
			return fmt.Errorf("a descendant of %s is alive", name)
		}
	}
	return nil
}

// reaped is gone, and not even a zombie is left.
func (j *judge) reaped(names ...string) {
	j.t.Helper()
	j.gone(names...)
	for _, name := range names {
		for _, p := range j.named(name) {
			if err := p.send(0); !errors.Is(err, unix.ESRCH) {
				j.t.Fatalf("%s (pid %d) is a zombie", name, p.pid())
			}
		}
	}
}

// alive fails the test unless the latest process of each name still runs.
func (j *judge) alive(names ...string) {
	j.t.Helper()
	for _, name := range names {
		if j.await(name).exitsWithin(0) {
			j.t.Fatalf("%s has exited", name)
		}
	}
}

// signal signals the latest process of that name, waiting until there is one.
func (j *judge) signal(name string, sig unix.Signal) {
	j.t.Helper()
	if err := j.await(name).send(sig); err != nil {
		j.t.Fatalf("signalling %s: %v", name, err)
	}
}

func (p *process) send(sig unix.Signal) error { return unix.PidfdSendSignal(p.pidfd, sig, nil, 0) }

func (p *process) exitsWithin(limit time.Duration) bool { return ready(p.pidfd, limit) }

var pidLine = regexp.MustCompile(`\nPid:\t(\d+)`)

// pid returns the process's number in the test's namespace, or 0 once it has been reaped.
func (p *process) pid() int {
	info, _ := os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", p.pidfd))
	match := pidLine.FindSubmatch(info)
	if match == nil {
		return 0
	}
	pid, _ := strconv.Atoi(string(match[1]))
	return pid
}

func ready(fd int, limit time.Duration) bool {
	deadline := time.Now().Add(limit)
	for {
		left := unix.NsecToTimespec(max(0, time.Until(deadline).Nanoseconds()))
		n, err := unix.Ppoll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, &left, nil)
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

func init() {
	// watched NAME [COMMAND...] enlists itself and its descendants, then becomes the command, by
	// default a long sleep. Being a Go program, it loses an ignored TERM: use enlist there.
	programs["watched"] = func(args []string) error {
		if len(args) == 0 {
			return errors.New("usage: watched NAME [COMMAND...]")
		}
		var lifeline, becoming [2]int
		if err := errors.Join(unix.Pipe(lifeline[:]), unix.Pipe2(becoming[:], unix.O_CLOEXEC)); err != nil {
			return err
		}
		if err := enlist(args[0], os.Getpid(), lifeline[0], becoming[0]); err != nil {
			return err
		}
		unix.Close(lifeline[0])
		if len(args) == 1 {
			return become([]string{"sleep", "600"})
		}
		return become(args[1:])
	}
	// enlist NAME [PID] enlists a process, by default the one that called it.
	programs["enlist"] = func(args []string) (err error) {
		pid := os.Getppid()
		if len(args) == 2 {
			if pid, err = strconv.Atoi(args[1]); err != nil {
				return err
			}
		} else if len(args) != 1 {
			return errors.New("usage: enlist NAME [PID]")
		}
		return enlist(args[0], pid)
	}
}

// enlist returns once the judge holds the process and the further descriptors.
func enlist(name string, pid int, fds ...int) error {
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return fmt.Errorf("pidfd_open %d: %w", pid, err)
	}
	defer unix.Close(pidfd)
	conn, err := net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: os.Getenv("JUDGE")})
	if err != nil {
		return fmt.Errorf("reaching $JUDGE: %w", err)
	}
	defer conn.Close()
	if _, _, err := conn.WriteMsgUnix([]byte(name), unix.UnixRights(append([]int{pidfd}, fds...)...), nil); err != nil {
		return err
	}
	_, _ = conn.Read(make([]byte, 1)) // ends when the judge closes
	return nil
}

// become replaces this process with a command.
func become(argv []string) error {
	path, err := exec.LookPath(argv[0])
	if err != nil {
		return err
	}
	return unix.Exec(path, argv, os.Environ())
}
