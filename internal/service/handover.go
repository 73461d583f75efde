package service

import (
	"os"
	"strconv"
)

// firstListenFD is the first descriptor that socket activation passes.
const firstListenFD = 3

// Handover is what the manager's variables must become for the command.
type Handover struct {
	// Set are NAME=VALUE entries to pass on even if the command's environment is
	// otherwise filtered.
	Set []string
	// OwnPID names the variables whose value must be the command's own PID.
	OwnPID []string
	// Unset names the variables to remove first.
	Unset []string
}

// NewHandover reads this process's environment. It passes on only what was
// addressed to this very process.
func NewHandover() Handover {
	var h Handover
	pass := func(pidVariable string, others ...string) {
		if !isOwnPID(pidVariable) {
			return
		}
		h.OwnPID, h.Unset = append(h.OwnPID, pidVariable), append(h.Unset, pidVariable)
		for _, name := range others {
			if value, set := os.LookupEnv(name); set {
				h.Set = append(h.Set, name+"="+value)
			}
		}
	}
	pass("SYSTEMD_EXEC_PID")
	pass("WATCHDOG_PID", "WATCHDOG_USEC")
	pass("LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES")
	if isOwnPID("LISTEN_PID") {
		// This identifies the process by its pidfd. Programs check it only if it is set.
		h.Unset = append(h.Unset, "LISTEN_PIDFDID")
	}
	return h
}

func isOwnPID(variable string) bool {
	value := os.Getenv(variable)
	return value != "" && value == strconv.Itoa(os.Getpid())
}

// IsListenFD reports whether socket activation gave this process that descriptor.
func IsListenFD(fd int) bool {
	count, _ := strconv.Atoi(os.Getenv("LISTEN_FDS"))
	return fd >= firstListenFD && fd-firstListenFD < count && isOwnPID("LISTEN_PID")
}
