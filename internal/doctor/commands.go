package doctor

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/manager"
	"github.com/cgrun/cgrun/internal/run/hostcheck"
	"github.com/cgrun/cgrun/internal/sandbox/launch"
	"github.com/cgrun/cgrun/internal/text"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// This file turns what is missing into shell commands for the caller to run. cgrun
// never runs them. Each function returns nil if no command here would help, as when
// a container has to be started differently.

// CommandsFor returns commands that give the host a feature at once, with no reboot
// and no new login, so that they can come before a second try on the same line.
func CommandsFor(lack hostcheck.Lack) []string {
	switch {
	case lack.Feature == hostcheck.Sandbox:
		return sandboxCommands(lack.Cause)
	case lack.Feature == hostcheck.Cgroup && strings.Contains(lack.Cause, noUserManager):
		return managerCommands()
	}
	return nil
}

// noUserManager is part of the refusal of a user whose manager is not running.
const noUserManager = "has no systemd user manager running"

// asRoot returns the words as a command that runs as root.
func asRoot(words ...string) string {
	if os.Geteuid() != 0 {
		words = append([]string{"sudo"}, words...)
	}
	return text.Command(words)
}

// writeFile returns a command that writes the lines to a file of root's.
func writeFile(name string, lines ...string) string {
	return text.Command(append([]string{"printf", `%s\n`}, lines...)) + " | " + asRoot("install", "-D", "-m", "644", "/dev/stdin", name)
}

func exists(name string) bool {
	_, err := os.Lstat(name)
	return err == nil
}

// callerName is the caller's name, or else the user id.
func callerName() string {
	uid := strconv.Itoa(os.Geteuid())
	if account, err := user.LookupId(uid); err == nil {
		return account.Username
	}
	return uid
}

func userService() string { return fmt.Sprintf("user@%d.service", os.Geteuid()) }

func lingerCommand() string { return asRoot("loginctl", "enable-linger", callerName()) }

func managerCommands() []string {
	if manager.UserExpected(os.Geteuid()) {
		return []string{asRoot("systemctl", "start", userService())}
	}
	return []string{lingerCommand()}
}

// mountCommands are for a host where no cgroup2 file system is in sight.
func mountCommands() []string {
	if manager.IsInit() {
		return bootCommands()
	}
	if !mayMount() {
		return nil
	}
	const usual, spare = "/sys/fs/cgroup", "/run/cgroup2"
	if entries, err := os.ReadDir(usual); err == nil && len(entries) == 0 {
		return []string{asRoot("mount", "-t", "cgroup2", "none", usual)}
	}
	return []string{asRoot("mkdir", "-p", spare), asRoot("mount", "-t", "cgroup2", "none", spare)}
}

// mayMount reports whether root could mount here, which a plain container forbids.
func mayMount() bool {
	kept, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_ADMIN, 0, 0, 0)
	return err == nil && kept == 1
}

// bootCommands move the controllers from cgroup v1 to v2, from the next boot on.
func bootCommands() []string {
	const argument = "systemd.unified_cgroup_hierarchy=1"
	switch {
	case exists("/usr/sbin/grubby"):
		return []string{asRoot("grubby", "--update-kernel=ALL", "--args="+argument)}
	case exists("/usr/sbin/update-grub"):
		return []string{
			writeFile("/etc/default/grub.d/cgrun.cfg", `GRUB_CMDLINE_LINUX="$GRUB_CMDLINE_LINUX `+argument+`"`),
			asRoot("update-grub"),
		}
	}
	return nil
}

// scopeCommands are for a caller who cannot make a scope, for the given cause.
func (e *exam) scopeCommands(cause string) []string {
	top, err := scope.Hierarchy()
	if err != nil {
		return mountCommands()
	}
	defer top.Close()
	mount := top.Dir().Name()
	var stat unix.Statfs_t
	switch readOnly := unix.Statfs(mount, &stat) == nil && stat.Flags&unix.ST_RDONLY != 0; {
	case strings.Contains(cause, noUserManager):
		return managerCommands()
	case manager.IsInit() || e.placement.Parent != "" || readOnly && !mayMount():
		return nil
	case readOnly:
		return append([]string{asRoot("mount", "-o", "remount,bind,rw", mount)}, delegateCommands(mount)...)
	}
	return delegateCommands(mount)
}

// delegateCommands give a user a cgroup and move the shell into it, as systemd would.
func delegateCommands(mount string) []string {
	if os.Geteuid() == 0 {
		return nil
	}
	uid := strconv.Itoa(os.Geteuid())
	dir := filepath.Join(mount, "user-"+uid)
	return []string{
		asRoot("mkdir", "-p", dir),
		asRoot("chown", uid, dir, dir+"/cgroup.procs", dir+"/cgroup.subtree_control"),
		"echo $$ | " + asRoot("tee", dir+"/cgroup.procs"),
	}
}

// controllerCommands are for a controller that a limit could not be set with.
func (e *exam) controllerCommands(controller string) []string {
	top, err := scope.Hierarchy()
	if err != nil || !manager.IsInit() {
		_ = top.Close()
		return nil
	}
	defer top.Close()
	offered, _ := os.ReadFile(filepath.Join(top.Dir().Name(), "cgroup.controllers"))
	switch {
	case slices.Contains(strings.Fields(string(offered)), controller):
	case top.Dir().Name() == "/sys/fs/cgroup/unified":
		return bootCommands()
	default:
		return nil
	}
	if !e.userManager() {
		return nil
	}
	// A manager that executes itself again finds its new controllers, and keeps its units.
	return []string{
		writeFile("/etc/systemd/system/"+userService()+".d/cgrun-delegate.conf", "[Service]", "Delegate=cpu cpuset io memory pids"),
		asRoot("systemctl", "daemon-reload"),
		// systemd 257 passes the controllers down only when some property of the cgroup is set.
		asRoot("systemctl", "set-property", "--runtime", userService(), "IOAccounting=yes"),
		fmt.Sprintf("XDG_RUNTIME_DIR=/run/user/%d systemctl --user daemon-reexec", os.Geteuid()),
	}
}

// sandboxCommands are for a sandbox that could not be made, for the given cause.
func sandboxCommands(cause string) []string {
	setting := func(name, value string) []string {
		file := "/etc/sysctl.d/60-cgrun-" + name + ".conf"
		return []string{writeFile(file, name+" = "+value), asRoot("sysctl", "-p", file)}
	}
	bwrap, err := launch.FindBwrap()
	switch {
	case err != nil && fault.Explain(err).Code == report.CodeUnavailable:
		return installCommands("bubblewrap")
	case strings.Contains(cause, "user namespaces are turned off"):
		return setting("user.max_user_namespaces", "10000")
	case strings.Contains(cause, "user namespaces are for root only"):
		return setting("kernel.unprivileged_userns_clone", "1")
	case strings.Contains(cause, "AppArmor restricts user namespaces"):
		const file = "/etc/apparmor.d/cgrun-bwrap"
		return []string{writeFile(file, appArmorProfile(bwrap.Path)...), asRoot("apparmor_parser", "-r", file)}
	}
	return nil
}

// appArmorProfile is configs/apparmor/cgrun-bwrap, which "go install" does not bring.
func appArmorProfile(bwrap string) []string {
	return []string{"abi <abi/4.0>,", "include <tunables/global>", "profile cgrun-bwrap " + bwrap + " flags=(unconfined) {", "userns,", "}"}
}

// installCommands use whichever package manager the host has.
func installCommands(name string) []string {
	for _, install := range [][]string{
		{"apt-get", "install", "-y"}, {"dnf", "install", "-y"}, {"zypper", "install", "-y"}, {"pacman", "-S"}, {"apk", "add"},
	} {
		if !exists("/usr/bin/"+install[0]) && !exists("/sbin/"+install[0]) {
			continue
		}
		command := asRoot(append(install, name)...)
		if install[0] == "apt-get" {
			// A container's image comes without package lists.
			return []string{asRoot("apt-get", "update"), command}
		}
		return []string{command}
	}
	return nil
}
