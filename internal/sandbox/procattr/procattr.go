// Package procattr holds the process attributes that an OCI bundle can ask for,
// and sets them from within the sandbox's init.
package procattr

import (
	"fmt"
	"os"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
)

// Attributes apply to every command of a sandbox. A nil field is left as it is.
type Attributes struct {
	Umask        *int
	OOMScoreAdj  *int
	Personality  *int
	Capabilities *Capabilities
	Scheduler    *Scheduler
	// IOPriority is a class and a level, as ioprio_set takes them.
	IOPriority *int
	// Seccomp is not set by this package: the command's gate installs it, as its
	// last step before the exec.
	Seccomp []unix.SockFilter
}

// Capabilities has one bit for each capability. The bounding set is bwrap's to set.
type Capabilities struct{ Effective, Permitted, Inheritable, Ambient uint64 }

// Scheduler is a policy that needs no privilege, with its nice value.
type Scheduler struct {
	Policy uint32
	Nice   int32
	Flags  uint64
}

// SetInherited sets the attributes that a child inherits and that do the init no
// harm. Some belong to a thread, so it locks the calling goroutine to its thread,
// and that goroutine must start the commands. The process must still be dumpable.
func (a *Attributes) SetInherited() error {
	runtime.LockOSThread()
	if a.Umask != nil {
		unix.Umask(*a.Umask)
	}
	if a.OOMScoreAdj != nil {
		if err := os.WriteFile("/proc/self/oom_score_adj", []byte(strconv.Itoa(*a.OOMScoreAdj)), 0); err != nil {
			return fmt.Errorf("set process.oomScoreAdj: %w", err)
		}
	}
	if a.Personality != nil {
		if _, _, errno := unix.RawSyscall(unix.SYS_PERSONALITY, uintptr(*a.Personality), 0, 0); errno != 0 {
			return fmt.Errorf("set linux.personality: %w", errno)
		}
	}
	if a.Capabilities != nil {
		if err := a.Capabilities.set(); err != nil {
			return fmt.Errorf("set process.capabilities: %w", err)
		}
	}
	return nil
}

// set only takes capabilities away: bwrap has put each one that it was asked for
// into every set.
func (c *Capabilities) set() error {
	var halves [2]unix.CapUserData
	for i := range halves {
		shift := 32 * i
		halves[i] = unix.CapUserData{
			Effective: uint32(c.Effective >> shift), Permitted: uint32(c.Permitted >> shift), Inheritable: uint32(c.Inheritable >> shift),
		}
	}
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &halves[0]); err != nil {
		return err
	}
	// capset has already removed the ambient ones that are not both permitted and inheritable.
	for capability := range uintptr(64) {
		if (c.Permitted&c.Inheritable&^c.Ambient)>>capability&1 == 0 {
			continue
		}
		if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_LOWER, capability, 0, 0); err != nil {
			return err
		}
	}
	return nil
}

// SetPriorities sets the priorities of a child that has not been reaped. The init
// does not lower its own, since it must answer promptly under any load.
func (a *Attributes) SetPriorities(pid int) error {
	if s := a.Scheduler; s != nil {
		attr, err := unix.SchedGetAttr(pid, 0)
		if err == nil {
			// Without privilege the nice value can only go up, so a higher one from the caller stays.
			err = unix.SchedSetAttr(pid, &unix.SchedAttr{Policy: s.Policy, Flags: s.Flags, Nice: max(s.Nice, attr.Nice)}, 0)
		}
		if err != nil {
			return fmt.Errorf("set process.scheduler: %w", err)
		}
	}
	if a.IOPriority != nil {
		const whoIsProcess = 1 // IOPRIO_WHO_PROCESS
		if _, _, errno := unix.RawSyscall(unix.SYS_IOPRIO_SET, whoIsProcess, uintptr(pid), uintptr(*a.IOPriority)); errno != 0 {
			return fmt.Errorf("set process.ioPriority: %w", errno)
		}
	}
	return nil
}
