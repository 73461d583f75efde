package gitguard

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/view"
)

func FuzzGitConfig(f *testing.F) {
	f.Add("global\x00file:/h/.gitconfig\x00user.name\nA \"B\"\n[core]\x00local\x00file:/p/.git/config\x00include.path\n~/x\x00")
	f.Add("local\x00file:config\x00includeif.gitdir:/.path\nx\x00local\x00\x00core.hookspath\x00")
	f.Fuzz(func(t *testing.T, out string) {
		c := parseGitConfig(out, "/h")
		if strings.Count(c.identity(), "\n") > 3 {
			t.Errorf("a value became a line of its own: %q", c.identity())
		}
		for _, path := range c.includes {
			if !filepath.IsAbs(path) {
				t.Errorf("the include %q is relative", path)
			}
		}
	})
}

// Whatever a sandbox writes into git's files, a directory that is read from
// them exists under that very name.
func FuzzGitPointers(f *testing.F) {
	dir, err := filepath.EvalSymlinks(f.TempDir())
	must.Do(f, err)
	must.Do(f, os.Symlink(".", dir+"/link"))
	g := New(&view.Builder{Files: hostfs.Real()}, Options{})
	f.Add("link/../link/.git\r\n")
	f.Add("[core]\n\tworktree = \"link/\"\n")
	f.Add("absent/\x00--bind/../../.git")
	f.Fuzz(func(t *testing.T, content string) {
		for _, name := range []string{"gitdir", "config"} {
			must.Do(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
		}
		tops := []string{g.worktreeOf(dir), g.submoduleTop(dir)}
		if p := g.follow(dir+"/gitdir", "", dir); p.IsDir() {
			tops = append(tops, p.Path)
		}
		for _, top := range tops {
			if target, err := filepath.EvalSymlinks(top); top != "" && (err != nil || target != top) {
				t.Errorf("%q is really %q: %v", top, target, err)
			}
		}
	})
}
