package gitconfig_test

import (
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/sandbox/gitconfig"
)

// No value and no subsection can become a setting of its own.
func TestGitReadsBackWhatIsWritten(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := func(pieces ...string) (s string) {
		for range random.IntN(6) {
			s += pieces[random.IntN(len(pieces))]
		}
		return s
	}
	pieces := []string{"a", ".", " ", "\t", "\r", `"`, `\`, "#", ";", "[core]", "=", "\xff", "é"}
	var want gitconfig.Settings
	for range 500 {
		want = append(want,
			gitconfig.Setting{Key: "branch." + text(pieces...) + ".name", Value: text(append(pieces, "\n")...)},
			gitconfig.Setting{Key: "core.bare", Bare: true})
	}
	git := exec.Command("git", "config", "--file", "-", "--list", "--null")
	git.Dir, git.Stdin = "/", strings.NewReader(want.String())
	out, err := git.Output()
	must.Do(t, err)
	if got := gitconfig.ParseList(string(out)); !slices.Equal(got, want) {
		t.Errorf("git read %+v, want %+v", got, want)
	}
}

func TestNetworkURLs(t *testing.T) {
	for url, want := range map[string]bool{
		"https://example.com/a": true, "ssh://git@example.com/a": true, "git@example.com:a/b.git": true,
		"ext::id": false, "helper://a": false, "file:///a": false, "./a:b": false, "a": false, "-oProxyCommand=id:a": false, "": false,
	} {
		if gitconfig.IsNetworkURL(url) != want {
			t.Errorf("%q: want %v", url, want)
		}
	}
}
