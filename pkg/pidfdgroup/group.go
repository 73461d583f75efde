package pidfdgroup

import (
	"fmt"
	"os"

	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/internal/linux/proc"
)

// Group is the identity of a process group, recorded while its leader waited
// at the gate. It is a claim and no authority: an Owner acts on it only if
// every field matches its own entry.
type Group struct {
	PID, PGID, SID int
	Parent, UID    int
	// StartTicks is the leader's start time, in clock ticks since boot.
	StartTicks uint64
	// Device and Inode identify the leader's pidfd.
	Device, Inode uint64
}

// Identify describes the session leader behind a pidfd, as this PID namespace
// sees it.
func Identify(file *os.File) (Group, error) {
	leader, err := pidfd.FromFile(file)
	if err != nil {
		return Group{}, err
	}
	defer leader.Close()
	pid, err := pidOf(leader)
	if err != nil {
		return Group{}, err
	}
	return identify(leader, pid)
}

// identify describes the leader, if pid is its number.
func identify(leader *pidfd.Handle, pid int) (Group, error) {
	group, readErr := describe(leader, pid)
	// A process keeps its number for life, so the number was the leader's
	// throughout if it is now.
	now, err := pidOf(leader)
	if err != nil {
		return Group{}, err
	}
	if now != pid {
		return Group{}, fmt.Errorf("%w: its leader is process %d, not %d", ErrNotOwned, now, pid)
	}
	return group, readErr
}

// describe is what /proc says of a number, which may be anyone's.
func describe(leader *pidfd.Handle, pid int) (Group, error) {
	stat, err := proc.ReadStat(pid)
	if err != nil {
		return Group{}, err
	}
	uid, err := proc.UID(pid)
	if err != nil {
		return Group{}, err
	}
	if stat.PGID != pid || stat.SID != pid {
		return Group{}, fmt.Errorf("%w: process %d does not lead its session", ErrNotOwned, pid)
	}
	return Group{
		PID: pid, PGID: stat.PGID, SID: stat.SID, Parent: stat.Parent, UID: uid, StartTicks: stat.StartTicks,
		Device: leader.Inode().Device, Inode: leader.Inode().Number,
	}, nil
}

func pidOf(leader *pidfd.Handle) (pid int, err error) {
	err = leader.Use(func(fd int) (err error) {
		pid, err = proc.PIDOf(fd)
		return err
	})
	if err == nil && pid <= 0 {
		err = fmt.Errorf("%w: its leader is gone", ErrNotOwned)
	}
	return pid, err
}
