// Package account looks up the user that a command is to run as.
package account

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/report"
)

// User is who a command runs as. Its methods accept nil, for the caller itself.
type User struct {
	UID, GID int
	// Groups are the supplementary groups.
	Groups []int
	// Name, Home and Shell are for the environment; see Environ.
	Name, Home, Shell string
}

// Lookup resolves a user and a group, each a name or a number. An empty
// user is the caller, and an empty group is the user's own. A number that has
// no account needs a group.
func Lookup(name, group string) (*User, error) {
	u, err := lookupAccount(name)
	if err != nil {
		return nil, err
	}
	if group == "" {
		if u.GID < 0 {
			return nil, fault.New(report.CodeInvalid, fault.Group, fmt.Sprintf("user %d has no account, and so no group", u.UID), "give "+fault.Group.String()+" too")
		}
		return u, nil
	}
	gid, ok := parseID(group)
	if !ok {
		found, err := user.LookupGroup(group)
		if err != nil {
			return nil, fault.Invalid(fault.Group, "cannot find the group %q", group)
		}
		gid, _ = parseID(found.Gid)
	}
	u.GID = gid
	return u, nil
}

func lookupAccount(name string) (*User, error) {
	if name == "" {
		groups, err := os.Getgroups()
		return &User{UID: os.Getuid(), GID: os.Getgid(), Groups: groups}, err
	}
	lookup := user.Lookup
	uid, numeric := parseID(name)
	if numeric {
		lookup = user.LookupId
	}
	account, err := lookup(name)
	if err != nil {
		if numeric {
			return &User{UID: uid, GID: -1, Name: name, Home: "/", Shell: defaultShell}, nil
		}
		return nil, fault.Invalid(fault.User, "cannot find the user %q", name)
	}
	u := &User{Name: account.Username, Home: account.HomeDir, Shell: loginShell(account.Username)}
	u.UID, _ = parseID(account.Uid)
	u.GID, _ = parseID(account.Gid)
	groups, err := account.GroupIds()
	if err != nil {
		return nil, fmt.Errorf("cannot list the groups of %q: %w", name, err)
	}
	for _, group := range groups {
		if gid, ok := parseID(group); ok {
			u.Groups = append(u.Groups, gid)
		}
	}
	return u, nil
}

// parseID gives -1 and false for text that is not a user or group id. The largest
// number is not one, because to the kernel it means "leave unchanged".
func parseID(text string) (int, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	if err != nil || id == math.MaxUint32 {
		return -1, false
	}
	return int(id), true
}

const defaultShell = "/bin/sh"

// loginShell reads the one field of an account that os/user leaves out.
func loginShell(name string) string {
	accounts, _ := os.ReadFile("/etc/passwd")
	for line := range strings.Lines(string(accounts)) {
		if fields := strings.Split(strings.TrimSpace(line), ":"); len(fields) == 7 && fields[0] == name {
			return cmp.Or(fields[6], defaultShell)
		}
	}
	return defaultShell
}

// Environ returns HOME, USER, LOGNAME and SHELL for the user.
func (u *User) Environ() []string {
	if u == nil || u.Name == "" {
		return nil
	}
	return []string{"HOME=" + u.Home, "USER=" + u.Name, "LOGNAME=" + u.Name, "SHELL=" + u.Shell}
}

// Validate refuses ids that the kernel would not take.
func (u *User) Validate() error {
	if u != nil && slices.ContainsFunc(append([]int{u.UID, u.GID}, u.Groups...), func(id int) bool { return id < 0 || id >= math.MaxUint32 }) {
		return fault.Invalid(fault.User, "a user or group id is out of range")
	}
	return nil
}

// CheckPermitted refuses a user that this process cannot become.
func (u *User) CheckPermitted() error {
	if u != nil && os.Geteuid() != 0 && (u.UID != os.Getuid() || u.GID != os.Getgid()) {
		return fault.New(report.CodePermission, fault.User, fmt.Sprintf("only root can run a command as user %d, group %d", u.UID, u.GID), "use sudo")
	}
	return nil
}
