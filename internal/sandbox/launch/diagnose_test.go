package launch

import (
	"strings"
	"testing"
)

// The end-to-end tests provoke the causes that a test host can have.
func TestDiagnosisGivesTheNarrowRemedy(t *testing.T) {
	const apparmor = "kernel/apparmor_restrict_unprivileged_userns"
	for _, c := range []struct{ words, sysctl, value, want string }{
		{"bwrap: setting up uid map: Permission denied", apparmor, "1", "apparmor_parser"},
		{"bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted", apparmor, "1", "apparmor_parser"},
		{"bwrap: No permissions to create new namespace", "kernel/unprivileged_userns_clone", "0", "unprivileged_userns_clone=1"},
		{"bwrap: Creating new namespace failed: Operation not permitted", apparmor, "0", "a container"},
		{"bwrap: Creating new namespace failed: Resource temporarily unavailable", apparmor, "1", "raise Spec.Scope.Limits.Resources.Pids.Limit"},
		{"bwrap: Unknown option --perms", "", "", "0.5"},
		{"bwrap: execvp /proc/self/fd/5: No such file or directory", "", "", "CGO_ENABLED=0"},
	} {
		got := diagnose(c.words, func(name string) string { return map[string]string{c.sysctl: c.value}[name] }).Error()
		if !strings.Contains(got, c.words) || !strings.Contains(got, c.want) {
			t.Errorf("%q lacks bwrap's words or %q", got, c.want)
		}
	}
}
