package e2e_test

import (
	"os"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
)

func TestFrozenParentIsRefused(t *testing.T) {
	t.Parallel()
	a := newArena(t, testhost.Cgroup)
	parent := testhost.NewCgroup(t)
	must.Do(t, os.WriteFile(parent+"/cgroup.freeze", []byte("1"), 0))
	if got := a.run("125", "cgrun", "--cgroup-parent", parent, "--", "true"); !strings.Contains(got.stderr, "is frozen") {
		t.Errorf("got %+v", got)
	}
	must.Do(t, os.Remove(parent))
}
