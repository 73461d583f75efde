// Package fsuser lets root use files with another user's rights.
package fsuser

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
)

// changingUser lets one thread at a time change its user. Such a change clears
// the dumpable flag of the whole process, which must be saved and restored.
var changingUser sync.Mutex

// As runs work with the user's rights to files, or with the caller's own if
// user is nil. Root must not follow another user's links, or create files in
// that user's home, as root. Only the calling thread changes user, so work
// must not hand files to other goroutines.
func As(user *pidfdgroup.Credential, work func() error) error {
	if user == nil || os.Geteuid() != 0 {
		return work()
	}
	groups, err := os.Getgroups()
	if err != nil {
		return err
	}
	changingUser.Lock()
	defer changingUser.Unlock()
	runtime.LockOSThread()
	dumpable, _ := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0)
	defer func() {
		// A thread that could not be restored is never used for anything else.
		if setFileUser(pidfdgroup.Credential{GID: os.Getegid(), Groups: groups}) == nil {
			_ = unix.Prctl(unix.PR_SET_DUMPABLE, uintptr(dumpable), 0, 0, 0)
			runtime.UnlockOSThread()
		}
	}()
	if err := setFileUser(*user); err != nil {
		return fault.New(report.CodePermission, fault.User, fmt.Sprintf("cannot look at files as uid %d: %v", user.UID, err), "")
	}
	return work()
}

func setFileUser(user pidfdgroup.Credential) error {
	// Go's own Setgroups changes every thread.
	groups := GroupIDs(user.Groups)
	_, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(groups)), uintptr(unsafe.Pointer(unsafe.SliceData(groups))), 0)
	if errno != 0 {
		return os.NewSyscallError("setgroups", errno)
	}
	// setfsgid and setfsuid report no failure. Each returns the id that was in
	// force, so a second call with an invalid id shows whether the first worked.
	_, _ = unix.SetfsgidRetGid(user.GID)
	_, _ = unix.SetfsuidRetUid(user.UID)
	gid, _ := unix.SetfsgidRetGid(-1)
	uid, _ := unix.SetfsuidRetUid(-1)
	if uid != user.UID || gid != user.GID {
		return os.NewSyscallError("setfsuid", unix.EPERM)
	}
	return nil
}

// GroupIDs converts group ids to the kernel's type.
func GroupIDs(groups []int) []uint32 {
	ids := make([]uint32, len(groups))
	for i, gid := range groups {
		ids[i] = uint32(gid)
	}
	return ids
}
