package manager

import (
	"bytes"
	"os"
	"os/user"
	"strconv"
	"time"
)

// UserExpected reports whether a user's manager ought to be running, because the
// user is logged in or lingers.
func UserExpected(uid int) bool {
	// logind keeps its file for a while after the last logout, and says so there.
	state, err := os.ReadFile(logindFile(uid))
	return err == nil && !bytes.Contains(state, []byte("\nSTATE=closing\n")) || Lingers(uid)
}

// Lingers reports whether logind is to keep a user's manager without any login.
func Lingers(uid int) bool {
	account, err := user.LookupId(strconv.Itoa(uid))
	if err == nil {
		_, err = os.Lstat("/var/lib/systemd/linger/" + account.Username)
	}
	return err == nil
}

// UserStarting reports whether a user's manager was asked for so lately that it may
// not listen yet. Neither a login nor "loginctl enable-linger" need wait for it.
func UserStarting(uid int) bool {
	// logind writes its file as it asks for the service. systemd makes the link
	// when it starts the service, and removes it if that fails.
	link := "/run/systemd/units/invocation:user@" + strconv.Itoa(uid) + ".service"
	return changedWithin(logindFile(uid), 3*time.Second) && UserExpected(uid) || changedWithin(link, 20*time.Second)
}

func logindFile(uid int) string { return "/run/systemd/users/" + strconv.Itoa(uid) }

func changedWithin(name string, d time.Duration) bool {
	info, err := os.Lstat(name)
	return err == nil && time.Since(info.ModTime()).Abs() < d
}
