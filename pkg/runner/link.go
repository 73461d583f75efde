package runner

import (
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/internal/linux/reexec"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/pkg/scope"
)

// link is the controller's hold on its supervisor.
type link struct {
	conn    *fdpass.Conn[protocol.Request, protocol.Event]
	process *pidfd.Handle
	pid     int
	// log is the supervisor's stderr: a file in memory, which never blocks it
	// and never mixes with the command's output.
	log *os.File
	// alarm is interruptAt's.
	alarm *time.Timer
}

// spawn starts a supervisor on the socket peer, born in cgroup if that is set.
func (l *link) spawn(id string, peer, lifeline *os.File, cgroup *scope.Cgroup) (err error) {
	var attr syscall.SysProcAttr
	if cgroup != nil {
		attr.UseCgroupFD, attr.CgroupFD = true, int(cgroup.Dir().Fd())
	}
	if l.log, err = reexec.MemoryFile("supervisor log"); err == nil {
		l.pid, l.process, err = reexec.Start([]string{protocol.Role, id}, []*os.File{l.log, peer, lifeline}, attr)
	}
	if err != nil {
		return fmt.Errorf("cannot start the supervisor: %w", err)
	}
	return nil
}

// interruptAt ends the waits for the supervisor at t, or never if that is zero.
// Each time has a new timer: Go still wakes for one that was only postponed.
func (l *link) interruptAt(t time.Time) {
	if l.alarm != nil {
		l.alarm.Stop()
	}
	l.conn.SetDeadline(time.Time{})
	if !t.IsZero() {
		l.alarm = time.AfterFunc(time.Until(t), func() { l.conn.SetDeadline(t) })
	}
}

// await reaps the supervisor, which must exit by the time ctx ends, and says how
// it ended. Another part of the program may have taken the status.
func (l *link) await(ctx context.Context) (how string, exited bool) {
	if l.process.Wait(ctx) != nil {
		return "it does not end", false
	}
	switch status, reaped, _ := l.process.Reap(); {
	case !reaped:
		return "it ended", true
	case status.Signaled():
		return "it was killed by " + units.SignalName(status.Signal()), true
	default:
		return fmt.Sprintf("it exited with status %d", status.ExitStatus()), true
	}
}

// kill is await for a supervisor that will not leave by itself.
func (l *link) kill(ctx context.Context) string {
	_ = l.process.Signal(unix.SIGKILL)
	how, _ := l.await(ctx)
	return how
}

// lastWords returns the start of what the supervisor printed, if anything.
func (l *link) lastWords() string {
	words := make([]byte, 512)
	n, _ := l.log.ReadAt(words, 0)
	return strings.Join(strings.Fields(string(words[:n])), " ")
}

// obituary says how the supervisor ended, and what it said first.
func (l *link) obituary(ctx context.Context) string {
	how := l.kill(ctx)
	if words := l.lastWords(); words != "" {
		return how + ": " + words
	}
	return how
}

func (l *link) close() {
	_ = l.conn.Close()
	_ = l.log.Close()
	if l.process != nil {
		l.process.Discard()
	}
}
