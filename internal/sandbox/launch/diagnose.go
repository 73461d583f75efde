package launch

import (
	"os"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/pid1"
	"github.com/cgrun/cgrun/pkg/report"
)

// diagnose turns what bwrap or the init said, as it failed, into a refusal
// with the likely cause. sysctl reads a setting by its path in /proc/sys.
func diagnose(stderrText string, sysctl func(string) string) error {
	said := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(stderrText, phrase) })
	}
	first, _, _ := strings.Cut(stderrText, "\n")
	code, field := report.CodeUnavailable, fault.Sandbox
	cause, remedy := "", ""
	switch {
	case stderrText == "":
		code = report.CodeLost
		first, remedy = "bwrap was killed", "if "+fault.Memory.String()+" is set, leave the sandbox 8M of it"
	case said("Unknown option"):
		remedy = "install bubblewrap 0.5 or later"
	case said("Resource temporarily unavailable", "failed to create new OS thread", "pthread_create failed"):
		code, field = report.CodeInvalid, fault.Pids
		cause, remedy = "it ran out of processes", "raise "+fault.Pids.String()+", of which the sandbox takes about 10"
	case said("Can't mount proc"):
		cause = "parts of /proc are masked, as in a container, and the kernel then refuses a new one"
		remedy = "start the container with /proc unmasked (docker: --security-opt systempaths=unconfined)"
	case said("execvp "+pid1.PathByDescriptor+": No such", "execvp "+pid1.PathByMount+": No such", "error while loading shared libraries"):
		cause, remedy = "this executable is dynamically linked and the sandbox lacks its libraries", "build it with CGO_ENABLED=0"
	case said("new namespace", "uid map", "gid map", "setgroups", "RTM_NEWADDR", "RTM_NEWLINK", "Failed to make / slave"):
		cause, remedy = whyNoNamespace(said("ENOSPC", "No space left"), sysctl)
	case said("Can't find source path", "Can't bind mount", "Can't mkdir", "Can't create file", "Can't open source"):
		code = report.CodePermission
		remedy = "check that the sandbox's user can reach that path; root has no special rights in a sandbox"
	case said("was replaced while"):
		code = report.CodeUnsafe
	default:
		code = report.CodeFailed
	}
	if cause != "" {
		first += " (" + cause + ")"
	}
	return fault.New(code, field, "cannot make the sandbox: "+first, remedy)
}

func whyNoNamespace(exhausted bool, sysctl func(string) string) (cause, remedy string) {
	switch {
	case sysctl("user/max_user_namespaces") == "0":
		return "user namespaces are turned off", "as root, run: sysctl user.max_user_namespaces=10000"
	case exhausted:
		return "a limit on namespaces is reached", "raise it in /proc/sys/user, here or outside this container"
	case sysctl("kernel/unprivileged_userns_clone") == "0":
		return "user namespaces are for root only", "as root, run: sysctl kernel.unprivileged_userns_clone=1"
	case sysctl("kernel/apparmor_restrict_unprivileged_userns") == "1":
		return "AppArmor restricts user namespaces",
			"as root, copy cgrun's configs/apparmor/cgrun-bwrap to /etc/apparmor.d and load it with apparmor_parser -r"
	}
	return "a container, a chroot or a security policy forbids user namespaces",
		"allow them there (a service: RestrictNamespaces=no; docker: --security-opt seccomp=unconfined --security-opt apparmor=unconfined)"
}

func readSysctl(name string) string {
	value, _ := os.ReadFile("/proc/sys/" + name)
	return strings.TrimSpace(string(value))
}
