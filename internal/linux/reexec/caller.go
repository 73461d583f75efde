package reexec

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// GainedPrivileges reports whether the exec of this process gave it more than its
// caller had, by a set-ID bit or file capabilities. It is true if that cannot be read.
func GainedPrivileges() bool {
	const atSecure = 23
	vector, err := unix.Auxv()
	return err != nil || !slices.Contains(vector, [2]uintptr{atSecure, 0})
}

// ExitUnlessOwnCaller is the first step of a role. Anyone who can execute the program
// can choose its argv[0] and its descriptors, and a role does whatever those tell it.
// So the process exits unless it has no more power than its caller, and each of the
// descriptors that give it orders was made by its own user.
func ExitUnlessOwnCaller(orders ...int) {
	if err := checkCaller(orders); err != nil {
		fmt.Fprintf(os.Stderr, "%s: refused: %v\n", os.Args[0], err)
		syscall.Exit(1)
	}
}

func checkCaller(orders []int) error {
	if GainedPrivileges() {
		return errors.New("the program is set-user-ID, set-group-ID or has file capabilities, so whoever starts it must not give it orders")
	}
	for _, fd := range orders {
		var stat unix.Stat_t
		if err := unix.Fstat(fd, &stat); err != nil {
			return fmt.Errorf("descriptor %d: %w", fd, err)
		}
		if int(stat.Uid) != os.Geteuid() {
			return fmt.Errorf("descriptor %d was made by user %d, not %d", fd, stat.Uid, os.Geteuid())
		}
		if stat.Mode&unix.S_IFMT == unix.S_IFSOCK {
			if err := checkPeer(fd); err != nil {
				return fmt.Errorf("descriptor %d: %w", fd, err)
			}
		}
	}
	return nil
}

// checkPeer accepts a socket whose other end was made by this process's parent, as the
// same user. If the parent has died already, only the user is left to compare.
func checkPeer(socket int) error {
	peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return err
	}
	if int(peer.Uid) != os.Geteuid() {
		return fmt.Errorf("its peer is user %d, not %d", peer.Uid, os.Geteuid())
	}
	if parent := os.Getppid(); int(peer.Pid) != parent {
		// A process closes its files before its children get a new parent.
		poll := []unix.PollFd{{Fd: int32(socket)}}
		if _, _ = unix.Poll(poll, 0); poll[0].Revents&unix.POLLHUP == 0 {
			return fmt.Errorf("its peer is process %d, not the parent %d", peer.Pid, parent)
		}
	}
	return nil
}
