package gitguard

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
)

func FuzzGitConfig(f *testing.F) {
	f.Add("global\x00file:/h/.gitconfig\x00user.name\nA \"B\"\n[core]\x00local\x00file:/p/.git/config\x00include.path\n~/x\x00")
	f.Add("local\x00file:config\x00includeif.gitdir:/.path\nx\x00local\x00\x00core.hookspath\x00")
	f.Fuzz(func(t *testing.T, out string) {
		for _, path := range parseGitConfig(out).files("/h") {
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
	f.Add("link/../link/.git\r\n")
	f.Add("absent/\x00--bind/../../.git")
	f.Fuzz(func(t *testing.T, content string) {
		must.Do(t, os.WriteFile(dir+"/gitdir", []byte(content), 0o644))
		tops := []string{worktreeOf(hostfs.Real(), dir)}
		if p := Follow(hostfs.Real(), dir+"/gitdir", ""); p.IsDir() {
			tops = append(tops, p.Path)
		}
		for _, top := range tops {
			if target, err := filepath.EvalSymlinks(top); top != "" && (err != nil || target != top) {
				t.Errorf("%q is really %q: %v", top, target, err)
			}
		}
	})
}

func FuzzIndex(f *testing.F) {
	for _, version := range []byte{2, 4} {
		f.Add(append([]byte{'D', 'I', 'R', 'C', 0, 0, 0, version, 0, 0, 0, 9}, bytes.Repeat([]byte{0x4f, 0xff, 0, 1, 0x80}, 60)...))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		parseIndex(data, 20, func(path []byte, _ bool) {
			if len(path) > len(data) {
				t.Errorf("a path of %d bytes from an index of %d", len(path), len(data))
			}
		})
	})
}
