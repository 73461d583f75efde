package sandbox

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

// spareHome is the home of a user who has none that a tmpfs could cover.
const spareHome = "/run/home"

// A layout turns a policy into a view. It only reads the host.
type layout struct {
	policy Policy
	uid    int
	// user is nil if the sandbox is the caller's own.
	user *pidfdgroup.Credential
	// dir is the working directory and home the user's, on the host.
	dir, home place
	// account is the home that the user's account names, and homes is /home.
	account, homes place
	// path is the command's PATH.
	path string

	view view
	// untrusted directories may have been written by an earlier sandbox, so
	// nothing found in them may widen this one.
	untrusted []string
	watched   []watched
	// cache is the host's directory behind ~/.cache.
	cache    string
	warnings []string
}

// newLayout knows the user and the homes, and has no working directory yet.
func newLayout(policy Policy, request Request) *layout {
	l := &layout{policy: policy, uid: os.Getuid(), user: request.User, view: view{}, path: "/usr/local/bin:/usr/bin:/bin"}
	if l.user != nil {
		l.uid = l.user.UID
	}
	if path, ok := lookupEnv(request.Env, "PATH"); ok {
		l.path = path
	}
	l.account, _ = locate(accountHome(l.uid))
	l.homes, _ = locate("/home")
	l.home = locateHome(request.Home, l.account)
	return l
}

func systemDirs() []string {
	return []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/opt", "/etc", "/nix/store"}
}

// build lays out the default policy and the caller's changes to it.
func (l *layout) build(commands []string) error {
	secrets := l.findSecrets()
	if err := l.addSystem(); err != nil {
		return err
	}
	l.addPrivate()
	rules, err := l.locateRules()
	if err != nil {
		return err
	}
	if err := l.addWorkingDir(rules); err != nil {
		return err
	}
	repo := l.findRepository()
	if err := l.checkRootfs(); err != nil {
		return err
	}
	if err := l.addGrants(rules); err != nil {
		return err
	}
	if err := l.addRestrictions(rules); err != nil {
		return err
	}
	if err := l.addGit(repo, rules); err != nil {
		return err
	}
	l.hideSecrets(<-secrets)
	if err := l.addLinkedRules(rules); err != nil {
		return err
	}
	if err := l.addCache(); err != nil || l.policy.Rootfs != "" {
		return err
	}
	l.showLinkedPrograms(rules)
	for _, name := range commands {
		if err := l.showCommand(name); err != nil {
			return err
		}
	}
	return nil
}

func (l *layout) addSystem() error {
	network := []string{"/etc/resolv.conf", "/etc/hosts"}
	if l.policy.Rootfs != "" {
		if l.policy.Network == HostNetwork {
			l.lend(network)
		}
		return l.view.addImage("--rootfs", l.expand(l.policy.Rootfs), readOnly)
	}
	// Runtimes count the processors in /sys, and these parts of /etc are often
	// links to /run or /var.
	paths := append(systemDirs(), "/sys/devices/system/cpu", "/etc/localtime", "/etc/ssl/certs")
	if l.policy.Network == HostNetwork {
		paths = append(paths, network...)
	}
	for _, path := range paths {
		if p, err := locate(path); err == nil {
			l.view.show(p)
		}
	}
	return nil
}

func (l *layout) checkRootfs() error {
	if l.policy.Rootfs == "" {
		return nil
	}
	p, _ := locate(l.expand(l.policy.Rootfs))
	return l.believe("--rootfs", l.policy.Rootfs, p)
}

// lend puts files of the host into another root.
func (l *layout) lend(paths []string) {
	for _, path := range paths {
		if p, err := locate(path); err == nil && p.isFile() {
			l.view.add(entry{kind: readOnly, path: path, source: p.path, isFile: true})
		}
	}
}

func (l *layout) addPrivate() {
	// Root needs no capability to write /proc/sys, or to change the mode of
	// /proc's files for the whole host.
	l.view.add(entry{kind: procfs, path: "/proc", sealed: l.uid == 0})
	l.view.add(entry{kind: devices, path: "/dev"})
	l.view.add(entry{kind: tmpfs, path: "/run"})
	l.view.add(entry{kind: tmpfs, path: l.home.path, mode: 0o700})
	l.view.addLinks(l.home)
	l.view.add(entry{kind: tmpfs, path: "/tmp", mode: 0o1777})
	l.view.add(entry{kind: tmpfs, path: "/var/tmp", mode: 0o1777})
	l.view.add(entry{kind: symlink, path: "/var/run", source: "../run"})
}

// locateHome falls back on the account's home, and then on spareHome.
func locateHome(home string, account place) place {
	p := account
	if filepath.IsAbs(home) {
		p, _ = locate(home)
	}
	// A system account's home is often / or /usr/sbin.
	if p.path == "/" || p.path == "/dev" || p.path == "/proc" || filepath.Dir(p.path) == "/usr" ||
		slices.Contains(systemDirs(), p.path) || p.info != nil && !p.isDir() {
		return place{path: spareHome}
	}
	return p
}

func accountHome(uid int) string {
	account, err := user.LookupId(strconv.Itoa(uid))
	if err != nil {
		return "/"
	}
	return account.HomeDir
}

func (l *layout) addWorkingDir(rules []rule) error {
	l.view.addLinks(l.dir)
	l.untrusted = append(l.untrusted, l.dir.path)
	named := false
	for _, r := range rules {
		// A profile says "." for whatever project it is used in.
		if r.kind == readOnly && r.text == "." && l.isHome(r.path) {
			return refuse(fmt.Sprintf("the working directory %s is a home directory, whose keys the sandbox does not show unasked", r.path),
				"run from a project's directory, or in place of --ro . write --ro "+r.path)
		}
		named = named || r.path == l.dir.path
	}
	if named {
		return nil
	}
	if what := l.tooWide(l.dir.path); what != "" {
		return refuse(fmt.Sprintf("the working directory %s is %s, which the sandbox does not make writable unasked", l.dir.path, what),
			"run from a project's directory, or add --rw . or --tmpfs .")
	}
	l.view.add(bind(writable, l.dir))
	return nil
}

// tooWide says what dir is if it holds more than a project, and otherwise
// returns "".
func (l *layout) tooWide(dir string) string {
	switch {
	case dir == "/":
		return "the root directory"
	case l.isHome(dir):
		return "a home directory"
	case within(l.home.path, dir), within(l.account.path, dir), dir == l.homes.path:
		return "above a home directory"
	case l.view.isPrivate(dir), dir == "/dev/shm", dir == "/run/user", filepath.Dir(dir) == "/run/user":
		return "shared with other programs"
	case slices.Contains(systemDirs(), dir), dir == "/var", filepath.Dir(dir) == "/usr",
		within(dir, "/proc"), within(dir, "/sys"):
		return "a system directory"
	}
	return ""
}

func (l *layout) isHome(dir string) bool {
	return dir != "/" && (dir == l.home.path || dir == l.account.path || dir == "/root" || filepath.Dir(dir) == l.homes.path)
}
