package view_test

import (
	"testing"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/sandbox/view"
)

func TestTheOwnCgroupYieldsToThePolicy(t *testing.T) {
	const tree = "/sys/fs/cgroup/system.slice/"
	for name, test := range map[string]struct {
		file   string
		policy view.Policy
		shown  bool
	}{
		"by default":              {tree, view.Policy{}, true},
		"over a read-only /sys":   {tree, view.Policy{ReadOnly: []string{"/sys"}}, true},
		"without a mount point":   {"/sys/fs/", view.Policy{ReadOnly: []string{"/sys"}}, false},
		"the host's is asked for": {tree, view.Policy{ReadOnly: []string{"/sys/fs/cgroup"}}, false},
		"a part is asked for":     {tree, view.Policy{ReadOnly: []string{tree}}, false},
		"/sys is writable":        {tree, view.Policy{Writable: []string{"/sys"}}, false},
		"/sys is covered":         {tree, view.Policy{Tmpfs: []string{"/sys"}}, false},
	} {
		b, err := scene{files: []string{test.file}, policy: test.policy}.build()
		must.Do(t, err)
		b.AddCgroup()
		if shown := b.View["/sys/fs/cgroup"].Kind == view.Cgroup; shown != test.shown {
			t.Errorf("%s: shown is %v", name, shown)
		}
	}
}
