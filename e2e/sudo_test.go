package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/report"
)

// stubborn ignores TERM and HUP, and has a grandchild in a process group of its own.
const stubborn = `trap '' TERM HUP PIPE
bash -c 'set -m; sleep 600 & enlist grandchild $!' </dev/null
id -un >user
`

func TestNothingSurvivesSudo(t *testing.T) {
	t.Parallel()
	ends := []struct {
		outcome report.Outcome
		flags   []string
		last    string
	}{
		{report.Timeout, []string{"--timeout=5s"}, "sleep 600"},
		{report.OutputLimit, []string{"--capture=4096", "--on-overflow=stop"}, "yes; sleep 600"},
	}
	for _, end := range ends {
		for _, user := range []string{"bob", "root"} {
			for _, terminal := range []string{"use_pty", "!use_pty", "none"} {
				t.Run(fmt.Sprint(end.outcome, " as ", user, " ", terminal), func(t *testing.T) {
					t.Parallel()
					a := newArena(t, testhost.User, testhost.Sudo, testhost.Disposable)
					must.Do(t, os.WriteFile(a.path("work"), []byte(stubborn+end.last), 0o644))
					cgrun := slices.Concat([]string{"cgrun", "--report=r.json", "--grace=200ms", "--history=false"}, end.flags)
					sudo, work := sudoWith(a, terminal), []string{"watched", "tree", "sh", "work"}
					argv := slices.Concat(sudo, cgrun, []string{"--uid=bob", "--"}, work)
					switch {
					case user == "root" && terminal == "none":
						argv = slices.Concat(cgrun, []string{"--"}, sudo, work)
					case user == "root":
						argv = slices.Concat(cgrun, []string{"--tty=always", "--", "sh", "-c", `tty >outside; "$@"`, "sh"}, sudo, work)
					case terminal != "none":
						argv = []string{"script", "--quiet", "--return", "--command", "tty >outside; " + strings.Join(argv, " "), "/dev/null"}
					}
					a.run("124", argv...)
					a.gone("tree", "grandchild")
					a.run("0", "sudo", "chmod", "a+r", "r.json")
					a.clean("r.json")
					read := func(name string) string {
						text, _ := os.ReadFile(a.path(name))
						return strings.TrimSpace(string(text))
					}
					if outcome := a.report("r.json").Outcome; outcome != end.outcome || read("user") != user {
						t.Errorf("ended as %s, run by %q", outcome, read("user"))
					}
					if outside, inside := read("outside"), read("inside"); terminal != "none" && (outside != inside) != (terminal == "use_pty") {
						t.Errorf("the terminal is %s outside sudo and %s inside", outside, inside)
					}
				})
			}
		}
	}
}

// sudoWith returns a sudo command that keeps the judge's environment, notes its terminal in the
// file "inside", and has use_pty or !use_pty as its policy.
func sudoWith(a *arena, policy string) []string {
	entry := a.path("entry")
	must.Do(a.t, os.WriteFile(entry, []byte("#!/bin/sh\ntty >inside\nexec env \"$@\"\n"), 0o755))
	if policy != "none" {
		// sudo skips a file whose name has a dot, so it never sees half of one.
		rule := "/etc/sudoers.d/" + filepath.Base(a.socket)
		a.run("0", "sudo", "sh", "-c", `umask 337; echo "$1" >"$0.new"; mv "$0.new" "$0"`, rule, "Defaults!"+entry+" "+policy)
	}
	return []string{"sudo", entry, "PATH=" + os.Getenv("PATH"), "JUDGE=" + a.socket}
}
