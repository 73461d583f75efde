package pidfdgroup

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/sigaction"
)

// Command is what a group's leader will become.
type Command struct {
	// Args is the exact argv.
	Args []string
	// Path is the program, if not Args[0]. Without a slash it is looked for
	// in the PATH of Env, as the command's own user and from Dir.
	Path string
	// NoExec has the leader exit with 0 when it is released, in place of running Args.
	// That tries out everything else about the command.
	NoExec bool
	// Env is the exact environment; nil is an empty one.
	Env []string
	// PIDVariables name further variables, whose value is the leader's own PID as
	// it sees it. Socket activation's LISTEN_PID is one. They must not be in Env.
	PIDVariables []string
	// Dir is the working directory; empty is this process's.
	Dir string
	// Files are the command's descriptors by number. It gets no others.
	Files map[int]*os.File
	// Terminal, if set, becomes the session's controlling terminal.
	Terminal *os.File
	// JobControl lets SIGTSTP stop a group that has a Terminal, as under a
	// shell. It takes two idle processes, until [Owner.Unanchor].
	JobControl bool
	// Cgroup, if set, is the cgroup v2 directory that the leader is born in.
	Cgroup *os.File
	// Credential, if set, replaces the user, the group and the other groups.
	Credential *Credential
	// Nice, if set, is the absolute nice value.
	Nice *int
	// Rlimits replace resource limits, by RLIMIT_ constant. The rest are this
	// process's, whose soft RLIMIT_NOFILE the Go runtime has raised.
	Rlimits map[int]unix.Rlimit
	// Signals is the leader's signal state; zero has none ignored or blocked.
	Signals Signals
	// Seccomp, if set, lists system call filters for the command, and sets
	// no_new_privs. They are installed in order just before the exec, so each must
	// allow execve, and all but the last must allow seccomp.
	Seccomp [][]unix.SockFilter
	// ExtraGateTime is how much longer than GateTimeout the gate waits to be released.
	ExtraGateTime time.Duration
}

// Credential is a user to run as.
type Credential struct {
	UID, GID int
	Groups   []int
}

// Signals is the signal state that survives an exec. Bit n-1 is signal n, as in
// /proc/PID/status.
type Signals struct{ Ignored, Blocked uint64 }

const lastSignal = 64

// CurrentSignals returns the state that a child of os/exec would inherit.
func CurrentSignals() Signals {
	var state Signals
	for sig := syscall.Signal(1); sig <= lastSignal; sig++ {
		if sigaction.Ignored(sig) {
			state.Ignored |= 1 << (sig - 1)
		}
	}
	var mask unix.Sigset_t
	// Reading the mask cannot fail.
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, nil, &mask)
	state.Blocked = mask.Val[0]
	return state
}

// ExecError means that the gate was released but could not become the command.
type ExecError struct {
	Program string
	Errno   syscall.Errno
}

// Status is what a shell would exit with: 127 if not found, and otherwise 126.
func (e *ExecError) Status() int {
	if e.Errno == unix.ENOENT {
		return statusNotFound
	}
	return statusCannotExec
}

func (e *ExecError) Error() string {
	if e.Errno == unix.ENOENT && !strings.Contains(e.Program, "/") {
		return fmt.Sprintf("cannot run %q: not found in PATH", e.Program)
	}
	return fmt.Sprintf("cannot run %q: %v", e.Program, e.Errno)
}

func (e *ExecError) Unwrap() error { return e.Errno }

func (c *Command) check() error {
	if len(c.Args) == 0 && !c.NoExec {
		return errors.New("no command")
	}
	hasNUL := func(text string) bool { return strings.IndexByte(text, 0) >= 0 }
	if slices.ContainsFunc(c.Args, hasNUL) || slices.ContainsFunc(c.Env, hasNUL) || slices.ContainsFunc(c.PIDVariables, hasNUL) ||
		hasNUL(c.Path) || hasNUL(c.Dir) {
		return errors.New("an argument, variable or path contains a NUL byte")
	}
	for _, filter := range c.Seccomp {
		if len(filter) == 0 || len(filter) > unix.BPF_MAXINSNS {
			return fmt.Errorf("a seccomp filter has %d instructions, not 1 to %d", len(filter), unix.BPF_MAXINSNS)
		}
	}
	// The kernel takes 32 bits, and reads -1 as "leave it as it is".
	if user := c.Credential; user != nil {
		for _, id := range append([]int{user.UID, user.GID}, user.Groups...) {
			if id < 0 || id >= math.MaxUint32 {
				return fmt.Errorf("%d is not a user or group id", id)
			}
		}
	}
	for fd, file := range c.Files {
		if fd < 0 || fd >= math.MaxInt32 || int(file.Fd()) < 0 {
			return fmt.Errorf("descriptor %d is not an open file", fd)
		}
	}
	return nil
}

func (c *Command) program() string {
	if c.Path != "" {
		return c.Path
	}
	return c.Args[0]
}

// candidates lists the paths that execvp would try, in order.
func (c *Command) candidates() []string {
	program := c.program()
	if program == "" || strings.Contains(program, "/") {
		return []string{program}
	}
	search := "/usr/local/bin:/usr/bin:/bin"
	for _, entry := range c.Env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			search = value
			break
		}
	}
	var paths []string
	for dir := range strings.SplitSeq(search, ":") {
		if dir == "" {
			dir = "."
		}
		paths = append(paths, dir+"/"+program)
	}
	return paths
}
