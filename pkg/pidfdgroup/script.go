package pidfdgroup

import (
	"fmt"
	"maps"
	"math"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/sigaction"
)

// A script is everything that a gate will do, prepared in advance, because a
// forked Go process may not allocate or call into the runtime.
type script struct {
	steps []step
	// socket is the gate's end of its socket, once the steps have moved it.
	socket   uintptr
	timeout  unix.Timespec
	blocked  uint64
	programs []uintptr
	// searching means that programs came from PATH.
	searching bool
	argv      uintptr
	envp      uintptr
	// pidValues are the places in envp where the gate writes its own PID.
	pidValues []*[pidDigits + 1]byte
	// shell runs a file with no "#!" line; shellArgv[1] is left for its path.
	shell     uintptr
	shellArgv []uintptr
	// filters has the addresses of the seccomp filters.
	filters []uintptr
	// filtered is set by the gate, once it has installed them.
	filtered bool
	// nowhere is always nil. The gate writes there in order to crash.
	nowhere *byte

	// program is the command's name, for a message.
	program string
	noExec  bool

	anchor anchorScript
	// subreaper is nil unless the gate is to be forked by one.
	subreaper *subreaperScript

	// The gate's only variables.
	poll    unix.PollFd
	word    byte
	head    [128]byte
	message message
	// subject and subjectSize are the text that follows a message about a failure.
	subject, subjectSize uintptr

	// pins keeps alive what the steps refer to by address.
	pins runtime.Pinner
}

const enterDirectory = "enter the working directory "

// A step is one system call. Its name completes "cannot ...".
type step struct {
	name string
	trap uintptr
	args [4]uintptr
}

func (s *script) add(name string, trap uintptr, args ...uintptr) {
	next := step{name: name, trap: trap}
	copy(next.args[:], args)
	s.steps = append(s.steps, next)
}

func pin[T any](s *script, value *T) uintptr {
	s.pins.Pin(value)
	return uintptr(unsafe.Pointer(value))
}

func (s *script) cString(text string) uintptr { return s.cStrings([]string{text})[0] }

// cStrings returns a list of C strings that ends in a null pointer. They share
// one allocation, since each new page costs a fault now and a copy at the fork.
func (s *script) cStrings(texts []string) []uintptr {
	size := 1
	for _, text := range texts {
		size += len(text) + 1
	}
	block, list := make([]byte, size), make([]uintptr, len(texts)+1)
	start, offset := pin(s, &block[0]), 0
	for i, text := range texts {
		list[i] = start + uintptr(offset)
		offset += copy(block[offset:], text) + 1
	}
	return list
}

// newScript plans a gate that talks on socket. If procs is not -1, the gate
// moves itself by writing to that cgroup.procs; if anchor is not -1, it first
// forks an anchor that waits on that pipe. The caller unpins.
func newScript(c *Command, socket, procs, anchor int) *script {
	s := &script{timeout: unix.NsecToTimespec((GateTimeout + c.ExtraGateTime).Nanoseconds()), blocked: c.Signals.Blocked}
	s.steps = make([]step, 0, lastSignal+16+2*len(c.Files))
	s.socket = uintptr(s.moveSocket(c, socket, procs, anchor))
	s.add("start a session", unix.SYS_SETSID)
	if c.Terminal != nil {
		s.add("take the terminal", unix.SYS_IOCTL, c.Terminal.Fd(), unix.TIOCSCTTY, 0)
	}
	if anchor >= 0 {
		s.planAnchor(anchor, int(c.Terminal.Fd()))
	}
	if procs >= 0 {
		s.add("join the cgroup", unix.SYS_WRITE, uintptr(procs), s.cString("0"), 1)
	}
	s.placeFiles(c)
	s.setSignals(c.Signals.Ignored)
	s.setLimits(c)
	if c.Credential != nil {
		s.setCredential(c.Credential)
	}
	if len(c.Seccomp) > 0 {
		s.add("set no_new_privs", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	}
	for _, filter := range c.Seccomp {
		s.pins.Pin(&filter[0])
		s.filters = append(s.filters, pin(s, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}))
	}
	if c.Dir != "" {
		s.add(enterDirectory+strconv.Quote(c.Dir), unix.SYS_CHDIR, s.cString(c.Dir))
	}

	if s.noExec = c.NoExec; s.noExec {
		return s
	}
	s.program = c.program()
	paths := c.candidates()
	s.programs = s.cStrings(paths)[:len(paths)]
	s.searching = !strings.Contains(c.program(), "/")
	argv := s.cStrings(c.Args)
	s.argv, s.envp = pin(s, &argv[0]), pin(s, &s.environment(c)[0])
	s.shell = s.cString("/bin/sh")
	s.shellArgv = append([]uintptr{s.shell}, argv...)
	return s
}

// pidDigits is the most digits that a PID has.
const pidDigits = 10

// environment returns the command's variables as a list of C strings. It leaves
// the values of c.PIDVariables blank, since only the gate can know its own PID.
func (s *script) environment(c *Command) []uintptr {
	list := s.cStrings(c.Env)
	for _, name := range c.PIDVariables {
		entry := append([]byte(name+"="), make([]byte, pidDigits+1)...)
		s.pidValues = append(s.pidValues, (*[pidDigits + 1]byte)(entry[len(name)+1:]))
		list = slices.Insert(list, len(list)-1, pin(s, &entry[0]))
	}
	return list
}

// busy returns the descriptor numbers that c reads from or assigns.
func (c *Command) busy() map[int]bool {
	busy := map[int]bool{}
	for target, file := range c.Files {
		busy[target], busy[int(file.Fd())] = true, true
	}
	if c.Terminal != nil {
		busy[int(c.Terminal.Fd())] = true
	}
	return busy
}

// claim marks the lowest free number from start up as busy, and returns it.
func claim(busy map[int]bool, start int) int {
	for busy[start] {
		start++
	}
	busy[start] = true
	return start
}

// moveSocket puts the socket on a number that the command does not want.
func (s *script) moveSocket(c *Command, socket, procs, anchor int) int {
	busy := c.busy()
	busy[socket], busy[procs], busy[anchor] = true, true, true
	moved := claim(busy, 0)
	s.add("move the gate's socket", unix.SYS_DUP3, uintptr(socket), uintptr(moved), unix.O_CLOEXEC)
	return moved
}

// placeFiles leaves exactly c.Files and the socket. One file's number may be
// another's target, so each goes by way of a number that is neither.
func (s *script) placeFiles(c *Command) {
	busy := c.busy()
	busy[int(s.socket)] = true
	targets := slices.Sorted(maps.Keys(c.Files))
	parked := make([]int, len(targets))
	next := 0
	for i, target := range targets {
		next = claim(busy, next)
		parked[i] = next
		s.add("copy a descriptor", unix.SYS_DUP3, c.Files[target].Fd(), uintptr(next), 0)
	}
	for i, target := range targets {
		s.add("pass on descriptor "+strconv.Itoa(target)+", which is over the limit on open files", unix.SYS_DUP3, uintptr(parked[i]), uintptr(target), 0)
	}
	// Close-on-exec is not enough: a waiting gate would hold its owner's end of
	// the socket, and never see end of file.
	s.closeAllBut(append(targets, int(s.socket))...)
}

func (s *script) closeAllBut(kept ...int) {
	kept = append(kept, math.MaxInt32)
	slices.Sort(kept)
	first := 0
	for _, fd := range kept {
		if first < fd {
			s.add("close other descriptors", unix.SYS_CLOSE_RANGE, uintptr(first), uintptr(fd-1), 0)
		}
		first = fd + 1
	}
}

// setSignals also removes Go's handlers, which must never run in the gate.
func (s *script) setSignals(ignored uint64) {
	byDefault, ignore := pin(s, &sigaction.Action{}), pin(s, &sigaction.Action{Handler: sigaction.Ignore})
	for sig := unix.Signal(1); sig <= lastSignal; sig++ {
		action := byDefault
		if ignored&(1<<(sig-1)) != 0 {
			action = ignore
		}
		if sig != unix.SIGKILL && sig != unix.SIGSTOP {
			s.add("reset a signal", unix.SYS_RT_SIGACTION, uintptr(sig), action, 0, sigaction.SetSize)
		}
	}
}

func (s *script) setLimits(c *Command) {
	if c.Nice != nil {
		s.add(fmt.Sprintf("set the nice value %d", *c.Nice), unix.SYS_SETPRIORITY, unix.PRIO_PROCESS, 0, uintptr(*c.Nice))
	}
	for resource, limit := range c.Rlimits {
		s.add("set resource limit "+strconv.Itoa(resource)+" to "+strconv.FormatUint(limit.Cur, 10),
			unix.SYS_PRLIMIT64, 0, uintptr(resource), pin(s, &limit), 0)
	}
}

func (s *script) setCredential(c *Credential) {
	groups := make([]uint32, len(c.Groups)+1)
	for i, gid := range c.Groups {
		groups[i] = uint32(gid)
	}
	uid, gid := uintptr(c.UID), uintptr(c.GID)
	s.add("set the supplementary groups", unix.SYS_SETGROUPS, uintptr(len(c.Groups)), pin(s, &groups[0]))
	s.add(fmt.Sprintf("become group %d", c.GID), unix.SYS_SETRESGID, gid, gid, gid)
	s.add(fmt.Sprintf("become user %d", c.UID), unix.SYS_SETRESUID, uid, uid, uid)
	// The gate's memory is a copy of its owner's, whatever fs.suid_dumpable says.
	s.add("hide the gate's memory", unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0)
}
