package runner

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
)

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
	u, err := lookupAccount(name)
	if err != nil {
		return nil, err
	}
	if group == "" {
		if u.GID < 0 {
			return nil, &report.Error{Cause: fmt.Sprintf("user %d has no account, and so no group", u.UID), Remedy: "give --gid too"}
		}
		return u, nil
	}
	gid, ok := parseID(group)
	if !ok {
		found, err := user.LookupGroup(group)
		if err != nil {
			return nil, fmt.Errorf("cannot find the group %q", group)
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
		return nil, fmt.Errorf("cannot find the user %q", name)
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

// parseID gives -1 for what is no id. The largest number is not one: to the
// kernel it means "leave unchanged".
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

// Environ returns HOME, USER, LOGNAME and SHELL for the user. A run sets them
// where Env is nil; a caller who builds Env adds them.
func (u *User) Environ() []string {
	if u == nil || u.Name == "" {
		return nil
	}
	return []string{"HOME=" + u.Home, "USER=" + u.Name, "LOGNAME=" + u.Name, "SHELL=" + u.Shell}
}

func (u *User) check() error {
	if u == nil {
		return nil
	}
	if slices.ContainsFunc(append([]int{u.UID, u.GID}, u.Groups...), func(id int) bool { return id < 0 || id >= math.MaxUint32 }) {
		return errors.New("a user or group id is out of range")
	}
	if os.Geteuid() != 0 && (u.UID != os.Getuid() || u.GID != os.Getgid()) {
		return &report.Error{Cause: fmt.Sprintf("only root can run a command as user %d, group %d", u.UID, u.GID), Remedy: "use sudo"}
	}
	return nil
}

// credential is nil if there is nothing to change.
func (u *User) credential() *pidfdgroup.Credential {
	if u == nil || os.Geteuid() != 0 {
		return nil
	}
	return &pidfdgroup.Credential{UID: u.UID, GID: u.GID, Groups: u.Groups}
}
