package gitguard

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
)

func TestTheIndexIsReadAsGitWritesIt(t *testing.T) {
	long := strings.Repeat("directory/", 30)
	for _, hash := range []string{"sha1", "sha256"} {
		for _, form := range []string{"--index-version 2", "--skip-worktree a", "--index-version 4", "--split-index"} {
			dir := t.TempDir()
			script := exec.Command("sh", "-ec", `git init -q --object-format=`+hash+`; id=$(git hash-object -w /dev/null)
				for path in a ab `+long+`file z; do git update-index --add --cacheinfo 100644,$id,$path; done
				git update-index --add --cacheinfo 160000,$id,`+long+`module; git update-index `+form+`
				git update-index --cacheinfo 160000,$id,z`)
			script.Dir, script.Env = dir, []string{"PATH=/usr/bin:/bin"}
			if out, err := script.CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, out)
			}
			var paths, submodules []string
			must.Do(t, readIndex(hostfs.Real(), dir+"/.git", func(path []byte, isSubmodule bool) {
				if paths = append(paths, string(path)); isSubmodule {
					submodules = append(submodules, string(path))
				}
			}))
			if !slices.Contains(paths, "ab") || !slices.Contains(paths, long+"file") || !slices.Contains(submodules, long+"module") ||
				!slices.Contains(submodules, "z") || form != "--split-index" && slices.Contains(submodules, "a") {
				t.Errorf("%s, %s: read %q, with the submodules %q", hash, form, paths, submodules)
			}
		}
	}
}
