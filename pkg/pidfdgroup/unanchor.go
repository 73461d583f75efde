package pidfdgroup

import (
	"context"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/pidfd"
)

// anchor is the owner's side of anchor.go. Its methods accept nil.
type anchor struct {
	pipe    *os.File
	process *pidfd.Handle // nil if the gate could not fork
}

// newAnchor returns an anchor for c and the end of its pipe that the gate must
// inherit, or nil and -1.
func newAnchor(c *Command) (*anchor, int) {
	var ends [2]int
	if !c.anchored() || unix.Pipe2(ends[:], unix.O_CLOEXEC) != nil {
		return nil, -1
	}
	return &anchor{pipe: os.NewFile(uintptr(ends[1]), "anchor")}, ends[0]
}

func (c *Command) anchored() bool { return c.JobControl && c.Terminal != nil }

// adopt takes hold of the child that the gate says it has forked.
func (a *anchor) adopt(pid int) {
	if a == nil || pid <= 0 {
		return
	}
	process, err := pidfd.Open(pid)
	if err != nil {
		return
	}
	if child, _ := process.IsChild(); child {
		a.process = process
	} else {
		_ = process.Close()
	}
}

// dismiss ends and reaps the anchor, which has reaped the link.
func (a *anchor) dismiss(ctx context.Context) error {
	if a == nil {
		return nil
	}
	_ = a.pipe.Close()
	if a.process == nil {
		return nil
	}
	process := a.process
	a.process = nil
	defer process.Discard()
	_ = process.Signal(unix.SIGCONT) // Only one that was stopped needs it.
	return process.Wait(ctx)
}

// Unanchor ends a group's JobControl, if it has any, and returns once the two
// processes that provided it are gone. Until then the group is never empty, so
// call it when the leader has exited, with 0, or just before the group is sent
// the signal stop.
//
// The exit of a session's leader sends SIGHUP to the terminal's foreground
// group. If stop will kill the leader outright, the group first leaves the
// foreground, so that its other members can handle stop in peace.
func (o *Owner) Unanchor(ctx context.Context, group Group, stop syscall.Signal) error {
	return o.use(group, func(e *entry) error {
		o.mu.Lock()
		a := e.anchor
		e.anchor = nil
		o.mu.Unlock()
		if a != nil && stop > 0 && hasDefaultAction(group.PID, stop) {
			_, _ = a.pipe.Write([]byte{0}) // An anchor that is gone can do nothing.
		}
		return a.dismiss(ctx)
	})
}

// hasDefaultAction reports whether a process neither catches nor ignores sig.
func hasDefaultAction(pid int, sig syscall.Signal) bool {
	status, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	for line := range strings.Lines(string(status)) {
		if key, value, _ := strings.Cut(line, ":"); key == "SigIgn" || key == "SigCgt" {
			if mask, _ := strconv.ParseUint(strings.TrimSpace(value), 16, 64); mask>>(sig-1)&1 != 0 {
				return false
			}
		}
	}
	return err == nil
}
