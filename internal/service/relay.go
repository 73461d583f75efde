package service

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/environ"
	"github.com/cgrun/cgrun/internal/manager"
)

// Relay takes a command's notifications on a socket of its own, and sends them to the
// manager as this process. By default the manager listens to no other.
type Relay struct {
	socket *net.UnixConn
	// dir holds the socket's file, or is "" if it has none.
	dir string
	// done is nil until Start, and is closed when the last message has been handled.
	done chan struct{}

	// These belong to the goroutine that relays.
	run Run
	// mainPID is the process that the manager would take for the main one.
	mainPID int
	// access is the service's NotifyAccess, or "" until it is needed.
	access string
	err    error
}

// Run describes whose notifications to relay.
type Run struct {
	// Leader is the command's PID, and UID its user.
	Leader, UID int
	// Cgroup has the run's processes in or below it. It is a path as /proc gives them.
	// If it is empty, this process's own cgroup is meant.
	Cgroup string
	// OwnPIDNamespace says that the PIDs within messages mean nothing here.
	OwnPIDNamespace bool
	// BoundToService says that systemd stops the run's unit when the service begins
	// to stop. STOPPING=1 is then dropped, or it would have the command signalled.
	BoundToService bool
}

// NewRelay makes the socket. With withFile it has a path, which a sandbox can be shown.
// Otherwise its address is abstract, so it needs no writable directory and leaves nothing.
func NewRelay(withFile bool) (r *Relay, err error) {
	r = new(Relay)
	if withFile {
		r.socket, r.dir, err = listenInNewDirectory()
	} else {
		r.socket, err = listen("")
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

// Address is the socket's path, or its abstract name after an "@".
func (r *Relay) Address() string { return r.socket.LocalAddr().String() }

// RedirectNotifications returns env with the relay as its NOTIFY_SOCKET, unless the
// caller has given it another socket than the manager's.
func RedirectNotifications(env []string, r *Relay) []string {
	const name = "NOTIFY_SOCKET="
	for _, entry := range env {
		if address, ok := strings.CutPrefix(entry, name); ok && address != os.Getenv("NOTIFY_SOCKET") {
			return env
		}
	}
	return environ.Set(env, name+r.Address())
}

// Start begins to relay. It removes the socket's file, which a sandbox has mounted by now.
func (r *Relay) Start(run Run) {
	r.removeFile()
	if run.Cgroup == "" {
		run.Cgroup, _ = cgroupOf("self")
	}
	r.run, r.mainPID, r.done = run, run.Leader, make(chan struct{})
	raw, _ := r.socket.SyscallConn() // It fails only for a nil socket.
	go func() {
		defer close(r.done)
		_ = raw.Read(func(fd uintptr) bool { r.relayQueued(int(fd)); return false })
		// Close has ended that wait, and has shut the socket to further messages.
		_ = raw.Control(func(fd uintptr) { r.relayQueued(int(fd)) })
	}()
}

// Close relays what is still queued, until ctx ends, and releases the socket. It returns
// the first failure to reach the manager.
func (r *Relay) Close(ctx context.Context) error {
	r.removeFile()
	if r.done != nil {
		_, _ = r.socket.CloseRead(), r.socket.SetReadDeadline(time.Now())
		select {
		case <-r.done:
		case <-ctx.Done():
			// Closing the socket waits for the goroutine, which waits for the manager.
			go r.socket.Close()
			return errors.New("the manager did not take them in time")
		}
	}
	return errors.Join(r.err, r.socket.Close())
}

func (r *Relay) removeFile() {
	if r.dir != "" {
		_ = os.RemoveAll(r.dir)
		r.dir = ""
	}
}

// relayQueued returns when no datagram is waiting.
func (r *Relay) relayQueued(socket int) {
	for {
		d, err := receive(socket)
		if err != nil {
			return
		}
		if err := r.relay(d); r.err == nil {
			r.err = err
		}
		for _, fd := range d.fds {
			_ = unix.Close(fd)
		}
	}
}

func (r *Relay) relay(d datagram) error {
	m := parseMessage(d.text)
	// A barrier asks only to be told when the earlier messages have been handled, and
	// the manager answers one whatever NotifyAccess says.
	if !r.isFromRun(d.sender) || m.String() != "BARRIER=1" && !r.mayNotify(int(d.sender.Pid)) {
		return nil
	}
	if m.mainPID > 0 && !r.run.OwnPIDNamespace {
		if inRun, _ := r.holds(m.mainPID); inRun {
			r.mainPID = m.mainPID
		}
	}
	for _, line := range m.lines {
		if access, ok := strings.CutPrefix(line, "NOTIFYACCESS="); ok && slices.Contains([]string{"none", "main", "exec", "all"}, access) {
			r.access = access
		}
	}
	if r.run.BoundToService {
		m.lines = slices.DeleteFunc(m.lines, func(line string) bool { return line == daemon.SdNotifyStopping })
	}
	switch {
	case len(m.lines) == 0:
		return nil
	case m.carriesFiles():
		return notifyManager(m.String(), d.fds)
	}
	return notifyManager(m.String(), nil)
}

// isFromRun reports whether a sender is one of the run's processes. Anyone can write to
// the socket. A sender that has exited meanwhile can be judged only by its user.
func (r *Relay) isFromRun(sender unix.Ucred) bool {
	inRun, err := r.holds(int(sender.Pid))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) {
		return sender.Pid > 0 && int(sender.Uid) == r.run.UID
	}
	return inRun
}

// holds reports whether a process is in the run's cgroup.
func (r *Relay) holds(pid int) (bool, error) {
	cgroup, err := cgroupOf(strconv.Itoa(pid))
	return err == nil && strings.HasPrefix(cgroup+"/", strings.TrimSuffix(r.run.Cgroup, "/")+"/"), err
}

// mayNotify applies the service's NotifyAccess, which the manager cannot do for a message
// that comes from cgrun. If the manager cannot be asked, the whole run may notify.
func (r *Relay) mayNotify(pid int) bool {
	if pid == r.mainPID {
		return true
	}
	if r.access == "" {
		var err error
		if r.access, err = manager.OwnServiceProperty[string]("NotifyAccess"); err != nil {
			r.access = "all"
		}
	}
	return r.access == "all"
}

// cgroupOf returns the cgroup v2 path of /proc/<process>.
func cgroupOf(process string) (string, error) {
	memberships, err := os.ReadFile("/proc/" + process + "/cgroup")
	_, path, _ := strings.Cut("\n"+string(memberships), "\n0::")
	path, _, _ = strings.Cut(path, "\n")
	return path, err
}
