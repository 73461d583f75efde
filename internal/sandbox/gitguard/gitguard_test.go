package gitguard_test

import (
	"slices"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/sandbox/fakehost"
	"github.com/cgrun/cgrun/internal/sandbox/gitguard"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/view"
)

// repository returns the files of a git directory.
func repository(dir string) []string {
	return []string{dir + "/HEAD", dir + "/config", dir + "/objects/", dir + "/refs/", dir + "/hooks/"}
}

// A scene is a host with a project in /w/p, and what git says of its configuration.
type scene struct {
	files    []string
	config   string
	readOnly bool
}

func (s scene) build(t *testing.T) *view.Builder {
	t.Helper()
	caller := view.Caller{UID: fakehost.UID, Home: "/home/ann", AccountHome: "/home/ann", CurrentDir: "/"}
	b := view.New(fakehost.New(append(s.files, "/w/p/", "/home/ann/")...), view.Policy{}, caller, "/w/p")
	guard := gitguard.New(b, gitguard.Options{
		NewCopyDir: func() string { return "/tmp/copies" },
		ReadOnly:   s.readOnly, RunGit: func(_, _ []string) ([]byte, error) { return []byte(s.config), nil },
	})
	must.Do(t, b.AddDefaults(guard, nil, func() []hostfs.Private { return nil }))
	must.Do(t, b.Finish("/w/p"))
	return b
}

func TestARepositoryBecomesMounts(t *testing.T) {
	clone := scene{files: repository("/w/p/.git")}
	worktree := append(repository("/w/main/.git"), "/w/p/.git = gitdir: /w/main/.git/worktrees/p", "/w/main/.git/worktrees/p/commondir = ../..")
	for name, c := range map[string]struct {
		from, to scene
		want     []string
	}{
		"a clone": {scene{}, clone, []string{
			"+rw /run/copies /tmp/copies/shared", "+rw /w/p/.git", "+ro /w/p/.git/config", "+ro /w/p/.git/hooks", "+watch /w/p/.git/commondir",
			"+watch /w/p/.git/config", "+watch /w/p/.git/config.worktree", "+watch /w/p/.git/hooks",
		}},
		"read-only": {scene{}, scene{files: clone.files, readOnly: true}, []string{"+ro /w/p/.git"}},
		"hooks in the work tree": {
			clone, scene{files: append(repository("/w/p/.git"), "/w/p/ci/hooks/"), config: "local\x00file:/w/p/.git/config\x00core.hookspath\nci/hooks\x00"},
			[]string{"+rw /w/p/ci", "+ro /w/p/ci/hooks", "+watch /w/p/ci/hooks"},
		},
		"an identity": {
			clone, scene{files: clone.files, config: "global\x00file:/c\x00user.name\nAnn\x00global\x00file:/c\x00http.extraheader\ndummy\x00"},
			[]string{"+file /home/ann/.gitconfig [user]\n\tname = \"Ann\"\n"},
		},
		"a worktree that its repository does not point back to": {scene{}, scene{files: worktree}, []string{"+ro /w/p/.git"}},
		"a worktree": {
			scene{}, scene{files: append(slices.Clone(worktree), "/w/main/.git/worktrees/p/gitdir = /w/p/.git"), readOnly: true},
			[]string{"+ro /w/main/.git", "+ro /w/p/.git", "+watch /w/main/.git"},
		},
	} {
		got := fakehost.Difference(fakehost.Describe(c.from.build(t)), fakehost.Describe(c.to.build(t)))
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
