package scope

import (
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/manager"
)

func TestScopeNames(t *testing.T) {
	for given, want := range map[string]string{
		"build": "build.scope", "build.scope": "build.scope", "v1.2": "v1.2.scope", "a b/ü": `a\x20b-\xc3\xbc.scope`, "..": "...scope",
		"db.service": "", "a@b": "", ".scope": "", strings.Repeat("x", 250): "",
	} {
		if got, err := (Options{Unit: given}).scopeName(); got != want || (err == nil) != (want != "") {
			t.Errorf("%q: got %q, %v; want %q", given, got, err, want)
		}
	}
}

func TestInheritedSlices(t *testing.T) {
	const inUser = "/user.slice/user-7.slice/user@7.service/app.slice/app-x.slice/y.scope/z.slice"
	for _, c := range []struct {
		own, slice string
		user       bool
		want       string
	}{
		{inUser, "", true, "app-x.slice"},
		{inUser, "ci", true, "app-x-ci.slice"},
		{inUser, "", false, "user-7.slice"},
		{"/user.slice/user-7.slice/session-1.scope", "", true, "-.slice"},
		{"/init.scope", "ci.slice", false, "ci.slice"},
	} {
		if got, err := (Options{Slice: c.slice, SliceInherit: true}).sliceName(c.own, c.user); got != c.want || err != nil {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func FuzzUnitName(f *testing.F) {
	for _, seed := range []string{"build", "a/../b", "x.scope.scope", "\x00\n", `\x2f`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, given string) {
		name, err := manager.UnitName(given, ".scope")
		if err != nil {
			return
		}
		if again, _ := manager.UnitName(name, ".scope"); again != name || checkName(name) != nil || len(name) > manager.MaxUnitName {
			t.Fatalf("%q became %q, then %q", given, name, again)
		}
	})
}

// A cgroup's name may hold any byte but a newline.
func FuzzUnifiedPath(f *testing.F) {
	for _, seed := range []string{"/", "/a:b/0::/c", "/../..", "/x\r"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, own string) {
		_, _ = unifiedPath(own)
		own = strings.ReplaceAll(own, "\n", "")
		if got, err := unifiedPath("10::" + own + "x\n1:cpu:" + own + "y\n0::" + own + "\n"); got != own || err != nil {
			t.Errorf("got %q, %v", got, err)
		}
	})
}
