package runner

import (
	"github.com/cgrun/cgrun/internal/linux/account"
	"github.com/cgrun/cgrun/internal/linux/environ"
)

// Environment builds a command's environment from base, usually os.Environ().
//
// If allow is not nil, only the variables that it names are kept; an entry is a
// NAME or a PREFIX*. Each entry of set then goes on top: NAME=VALUE, or NAME
// for its value in base, if it has one. The result is never nil.
func Environment(base, allow, set []string) ([]string, error) { return environ.Build(base, allow, set) }

// User is who a run's commands run as.
type User struct {
	UID, GID int
	// Groups are the supplementary groups.
	Groups []int
	// Name, Home and Shell are for the environment; see Environ.
	Name, Home, Shell string
}

// LookupUser resolves a user and a group, each a name or a number. An empty
// user is the caller, and an empty group is the user's own. A number that has
// no account needs a group.
func LookupUser(name, group string) (*User, error) {
	user, err := account.Lookup(name, group)
	return (*User)(user), err
}

// Environ returns HOME, USER, LOGNAME and SHELL for the user. A run sets them
// where Env is nil; a caller who builds Env adds them.
func (u *User) Environ() []string { return (*account.User)(u).Environ() }
