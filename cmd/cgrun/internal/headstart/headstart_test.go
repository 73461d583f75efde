package headstart

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/config"
)

func TestOnlyARunOnSystemdIsGuessedToMakeAUnit(t *testing.T) {
	for line, want := range map[string]bool{
		"cgrun -- true":                    true,
		"cgrun run true":                   true,
		"cgrun timeout 1 true":             true,
		"cgrun --sandbox -- make --help":   true,
		"cgrun --backend=cgroup -- true":   false,
		"cgrun -v --cgroup-parent /a true": false,
		"cgrun run --help":                 false,
		"cgrun --version":                  false,
		"cgrun exec k3v9x2m7 -- true":      false,
		"cgrun-supervisor k3v9x2m7":        false,
		"":                                 false,
	} {
		if got := makesUnit(strings.Fields(line)); got != want {
			t.Errorf("%q: got %t", line, got)
		}
	}
}

func TestTheFlagsExist(t *testing.T) {
	for _, flag := range flagsAgainst {
		if flag != "--help" && !slices.ContainsFunc(config.Options(), func(o *config.Option) bool { return "--"+o.Name == flag }) {
			t.Errorf("cgrun has no %s", flag)
		}
	}
}

func TestArgumentsAreTheProgramsFirst(t *testing.T) {
	if got := arguments(); len(got) == 0 || !slices.Equal(got, os.Args[:len(got)]) {
		t.Errorf("got %q, want the start of %q", got, os.Args)
	}
}

func TestManagerDirectory(t *testing.T) {
	for uid, want := range map[int]string{0: "/sys/fs/cgroup", 1090: "/sys/fs/cgroup/user.slice/user-1090.slice/user@1090.service"} {
		if got := managerDirectory(uid); got != want {
			t.Errorf("user %d: got %s", uid, got)
		}
	}
}
