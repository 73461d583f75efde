package service

import (
	"slices"
	"strconv"
	"strings"
)

// relayedKeys are the assignments of sd_notify(3) that are passed on. Any other is
// dropped, because the manager trusts cgrun, which may be root, and a later version
// may give a new key a meaning that the command must not have.
const relayedKeys = "READY RELOADING STOPPING MONOTONIC_USEC STATUS NOTIFYACCESS ERRNO BUSERROR VARLINKERROR EXIT_STATUS " +
	"WATCHDOG WATCHDOG_USEC EXTEND_TIMEOUT_USEC RESTART_RESET FDSTORE FDSTOREREMOVE FDNAME FDPOLL BARRIER"

// message is one notification.
type message struct {
	// lines are the assignments that may be passed on.
	lines []string
	// mainPID is the value of MAINPID, or 0. It is never passed on: the manager would
	// stop watching cgrun, and would signal whichever process the command named.
	mainPID int
}

// parseMessage splits a datagram as systemd does, at either kind of line end.
func parseMessage(datagram string) message {
	var m message
	if datagram = strings.TrimSuffix(datagram, "\x00"); strings.Contains(datagram, "\x00") {
		return m
	}
	for line := range strings.FieldsFuncSeq(datagram, func(r rune) bool { return r == '\n' || r == '\r' }) {
		key, value, isAssignment := strings.Cut(line, "=")
		if key == "MAINPID" {
			m.mainPID, _ = strconv.Atoi(value)
		} else if isAssignment && slices.Contains(strings.Fields(relayedKeys), key) {
			m.lines = append(m.lines, line)
		}
	}
	return m
}

func (m message) has(line string) bool { return slices.Contains(m.lines, line) }

// carriesFiles reports whether the manager expects descriptors with the message.
func (m message) carriesFiles() bool { return m.has("FDSTORE=1") || m.has("BARRIER=1") }

func (m message) String() string { return strings.Join(m.lines, "\n") }
