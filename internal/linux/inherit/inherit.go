// Package inherit gives resource limits, an I/O priority and an OOM score to the
// processes that this one forks.
//
// To favour a process takes a privilege, which this one may give up before its later
// forks. So [Settings.Prepare] takes on for good whatever is better than what this process
// has. Whatever is worse, it has only during [Source.Fork], so that it is not starved or
// killed in the place of its children.
package inherit

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/report"
)

// The kernel's classes of I/O priority.
const (
	Realtime   = 1
	BestEffort = 2
	Idle       = 3
)

const (
	ioClassShift = 13
	// ioprio_set acts on the calling thread, or on all threads of its process group.
	thisThread, thisGroup = 1, 2
)

// IOPriority combines a class and a level from 0 to 7, as ioprio_set takes them.
func IOPriority(class, level int) int { return class<<ioClassShift | level }

// RlimitNames is in the order of the kernel's numbers on amd64 and arm64.
func RlimitNames() []string {
	return strings.Fields("CPU FSIZE DATA STACK CORE RSS NPROC NOFILE MEMLOCK AS LOCKS SIGPENDING MSGQUEUE NICE RTPRIO RTTIME")
}

// Settings are what the children are to have. A nil field leaves them this process's.
type Settings struct {
	Rlimits        map[int]unix.Rlimit
	IOPriority     *int
	OOMScoreAdjust *int
}

// Validate refuses settings that are wrong on any host.
func (s *Settings) Validate() error {
	for resource, limit := range s.Rlimits {
		if resource < 0 || resource >= len(RlimitNames()) || limit.Cur > limit.Max {
			return fault.Invalid(fault.Rlimits, "the resource limit %d is unknown, or its soft value is above its hard one", resource)
		}
	}
	if p := s.IOPriority; p != nil && (*p < IOPriority(Realtime, 0) || *p > IOPriority(Idle, 7) || *p%(1<<ioClassShift) > 7) {
		return fault.Invalid(fault.IOPriority, "the I/O priority %d is not a class from 1 to 3 with a level from 0 to 7", *p)
	}
	if score := s.OOMScoreAdjust; score != nil && (*score < -1000 || *score > 1000) {
		return fault.Invalid(fault.OOMScoreAdjust, "the OOM score adjustment %d is not between -1000 and 1000", *score)
	}
	return nil
}

// A Source is this process, ready to pass settings on. The zero value passes on none.
type Source struct {
	// Rlimits are for each child to set, which takes no privilege any more.
	Rlimits map[int]unix.Rlimit

	ioPriority *int
	// score is this process's oom_score_adj. It stays open, because a process that has
	// made itself undumpable may not open it.
	score                *os.File
	ownScore, childScore int
}

// Prepare does all that takes a privilege. This process must be alone in its process group.
func (s *Settings) Prepare() (source Source, err error) {
	source.Rlimits = make(map[int]unix.Rlimit, len(s.Rlimits))
	for resource, limit := range s.Rlimits {
		if source.Rlimits[resource], err = allow(resource, limit); err != nil {
			return Source{}, err
		}
	}
	if p := s.IOPriority; p != nil && *p>>ioClassShift != Realtime {
		source.ioPriority = p
	} else if p != nil {
		if err := setIOPriority(thisGroup, *p); err != nil {
			return Source{}, fault.New(report.CodeCannotEnforce, fault.IOPriority,
				"cannot use the realtime I/O class: "+err.Error(), "run as root, or use best-effort")
		}
	}
	if s.OOMScoreAdjust != nil {
		err = source.prepareScore(*s.OOMScoreAdjust)
	}
	return source, err
}

// allow raises this process's hard limit as far as the wanted one, and returns the
// wanted one. In that, infinity becomes the most that this process may have.
func allow(resource int, wanted unix.Rlimit) (unix.Rlimit, error) {
	var own unix.Rlimit
	if err := unix.Getrlimit(resource, &own); err != nil || wanted.Max <= own.Max {
		return wanted, err
	}
	infinite := wanted.Max == unix.RLIM_INFINITY
	if infinite && resource == unix.RLIMIT_NOFILE {
		text, _ := os.ReadFile("/proc/sys/fs/nr_open")
		most, _ := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
		wanted.Max = max(most, own.Max)
	}
	err := unix.Setrlimit(resource, &unix.Rlimit{Cur: own.Cur, Max: wanted.Max})
	if err != nil && infinite {
		wanted.Max, err = own.Max, nil
	}
	if wanted.Cur == unix.RLIM_INFINITY {
		wanted.Cur = wanted.Max
	}
	if err != nil || wanted.Cur > wanted.Max {
		return wanted, fault.New(report.CodeCannotEnforce, fault.Rlimits,
			fmt.Sprintf("cannot raise the limit %s above the caller's hard limit of %d", RlimitNames()[resource], own.Max),
			"ask for no more than that, or raise the caller's limit")
	}
	return wanted, nil
}

func (s *Source) prepareScore(wanted int) (err error) {
	if s.score, err = os.OpenFile("/proc/self/oom_score_adj", os.O_RDWR, 0); err == nil {
		_, err = fmt.Fscan(s.score, &s.ownScore)
	}
	if s.childScore = wanted; err == nil && wanted < s.ownScore {
		s.ownScore, err = wanted, s.setScore(wanted)
	}
	if err != nil {
		return fault.New(report.CodeCannotEnforce, fault.OOMScoreAdjust,
			fmt.Sprintf("cannot adjust the OOM score to %d: %v", wanted, err), "a value below the caller's needs root")
	}
	return nil
}

// Fork calls start, on a thread whose children get the I/O priority and the OOM score.
// After an error it has not called start. Only one call may run at a time.
func (s *Source) Fork(start func()) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var scoreErr, priorityErr error
	if s.childScore != s.ownScore {
		scoreErr = s.setScore(s.childScore)
		defer func() { _ = s.setScore(s.ownScore) }() // A process may always go back to a score that it had.
	}
	if s.ioPriority != nil {
		own, _, _ := unix.RawSyscall(unix.SYS_IOPRIO_GET, thisThread, 0, 0)
		priorityErr = setIOPriority(thisThread, *s.ioPriority)
		defer func() { _ = setIOPriority(thisThread, int(own)) }() // At worst this thread keeps the children's.
	}
	err := cmp.Or(fault.Tag(report.CodeCannotEnforce, fault.OOMScoreAdjust, scoreErr), fault.Tag(report.CodeCannotEnforce, fault.IOPriority, priorityErr))
	if err == nil {
		start()
	}
	return err
}

func (s *Source) setScore(score int) error {
	_, err := s.score.WriteAt([]byte(strconv.Itoa(score)), 0)
	return err
}

func setIOPriority(who uintptr, priority int) error {
	if _, _, errno := unix.RawSyscall(unix.SYS_IOPRIO_SET, who, 0, uintptr(priority)); errno != 0 {
		return os.NewSyscallError("ioprio_set", errno)
	}
	return nil
}
