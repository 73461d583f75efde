package inventory

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// nogroup stands in for the group of a user who has no account here.
const nogroup = 65534

// userNames remembers lookups.
type userNames map[int]string

func (known userNames) name(uid int) string {
	if known[uid] == "" {
		known[uid] = strconv.Itoa(uid)
		if account, err := user.LookupId(known[uid]); err == nil {
			known[uid] = account.Username
		}
	}
	return known[uid]
}

// homes returns the home directory of each local account but root's. os/user
// cannot enumerate.
func homes() (map[int]string, error) {
	passwd, err := os.ReadFile("/etc/passwd")
	found := map[int]string{}
	for line := range strings.Lines(string(passwd)) {
		if fields := strings.Split(line, ":"); len(fields) == 7 {
			if uid, err := strconv.Atoi(fields[2]); err == nil && uid > 0 && found[uid] == "" {
				found[uid] = fields[5]
			}
		}
	}
	if errors.Is(err, os.ErrNotExist) {
		err = nil
	}
	return found, err
}

// asUser runs work with uid's permissions, so that no path or link of that
// user's choosing leads root anywhere the user could not go. The kernel keeps
// credentials by thread, so a goroutine that work starts has root's permissions.
func asUser(uid int, work func() error) error {
	if os.Geteuid() != 0 || uid == 0 {
		return work()
	}
	gid := nogroup
	if account, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		if primary, err := strconv.Atoi(account.Gid); err == nil {
			gid = primary
		}
	}
	done := make(chan error)
	go func() {
		// A goroutine that ends while locked takes its thread with it.
		runtime.LockOSThread()
		ownGID := os.Getegid()
		ownGroups, err := unix.Getgroups()
		if err == nil {
			err = errors.Join(unix.Setgroups(nil), setEffective(unix.SYS_SETRESGID, gid), setEffective(unix.SYS_SETRESUID, uid))
		}
		if err != nil {
			err = fmt.Errorf("act as user %d: %w", uid, err)
		} else {
			err = work()
		}
		if errors.Join(setEffective(unix.SYS_SETRESUID, 0), setEffective(unix.SYS_SETRESGID, ownGID), unix.Setgroups(ownGroups)) == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

// setEffective changes one id of the calling thread. The wrappers in package
// unix would change every thread's.
func setEffective(call uintptr, id int) error {
	const unchanged = ^uintptr(0)
	if _, _, errno := unix.RawSyscall(call, unchanged, uintptr(id), unchanged); errno != 0 {
		return errno
	}
	return nil
}
